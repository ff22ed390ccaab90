"""A scheduler whose clock the test sets."""

import asyncio
import json
from datetime import datetime

from pepe.supervisor.graphs.definition import Graph, to_json
from pepe.supervisor.schedule import history, jobs
from pepe.supervisor.schedule.firing import Observer
from pepe.supervisor.schedule.scheduler import Scheduler
from pepe.supervisor.store.graphs import Graphs
from pepe.supervisor.store.schedules import Schedules, Work


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


NOON = at("2030-01-07T12:00Z")


async def graph(services, *nodes):
    """Store them as the default agent's graph `g`, and give its id."""
    agent = services.file.current().agent()
    made = Graph(name="g", project_id=agent.project.id, agent_id=agent.id, entry=nodes[0].id, nodes=nodes)
    return (await Graphs(services.database).save(agent.project.id, agent.id, "g", json.dumps(to_json(made)), True)).id


class Clockwork:
    def __init__(self, services):
        self.services = services
        self.store = Schedules(services.database)
        self.now = NOON
        self.tasks = []
        self.scheduler = Scheduler(services, self, Observer(), lambda: self.now)

    def has_room(self, project):
        return True

    def start(self, project, work):
        self.tasks.append(task := asyncio.create_task(work))
        return task

    async def add(self, schedule="* * * * *", work=None, agent=None, **options):
        agent = self.services.file.current().agent(agent)
        return await jobs.add(self.services, agent, work or Work("prompt", "go"), schedule, now=self.now, **options)

    async def look(self, seconds):
        """That long after NOON."""
        self.now = NOON + seconds
        await self.scheduler.look()

    async def tick(self, seconds):
        """Look, and let the runs end."""
        await self.look(seconds)
        await self.finish()

    async def finish(self):
        tasks, self.tasks = self.tasks, []
        await asyncio.gather(*tasks)

    async def cancel(self):
        tasks, self.tasks = self.tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def rows(self, job):
        return history.of(self.services, job, 1000)[::-1]

    def statuses(self, job):
        return [row.status for row in self.rows(job)]
