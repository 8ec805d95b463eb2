"""Asks a worker process for its health and metrics."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import until


class Probe:
    def __init__(self, process, url):
        self.process = process
        self.url = url

    def get(self, path):
        return httpx.get(self.url + path, trust_env=False, verify=False, timeout=20)

    async def answers(self, path, code, text=""):
        await until(lambda: (got := self.get(path)).status_code == code and text in got.text)

    def metric(self, metric, **labels):
        """The one sample with these labels, or None."""
        found = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if (sample.name, sample.labels) == (metric, labels)
        ]
        assert len(found) <= 1
        return found[0] if found else None


async def probed_worker(deployment, *args, **settings):
    process = deployment.worker("--http", "127.0.0.1:0", *args, **settings)
    found = await until(lambda: re.search(r"metrics are at (http://[\d.:]+)", process.output()))
    return Probe(process, found[1])
