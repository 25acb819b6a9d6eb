"""Reads metrics as their collectors do."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    """A Prometheus page, as the library's own parser reads it."""

    def __init__(self, text):
        self.samples = [x for family in text_string_to_metric_families(text) for x in family.samples]

    def total(self, name):
        (total,) = self.by(name).values()
        return total

    def by(self, name, *labels):
        """The sums by these labels' values, which are joined by spaces. Zeros are kept."""
        sums = {}
        for sample in (x for x in self.samples if x.name == name):
            key = " ".join(sample.labels[label] for label in labels).strip()
            sums[key] = round(sums.get(key, 0) + sample.value, 9)
        return sums
