"""A scheduler whose clock the test sets."""

import asyncio
from datetime import datetime

from pepe.supervisor.schedule import history, jobs
from pepe.supervisor.schedule.firing import Observer
from pepe.supervisor.schedule.scheduler import Scheduler
from pepe.supervisor.store.schedules import Schedules, Work


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


NOON = at("2030-01-07T12:00Z")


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
