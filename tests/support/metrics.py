"""Reading /metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families


class Scraped:
    def __init__(self, response):
        assert response.status_code == 200, response.text
        self.text = response.text
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items())

    def values(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}
