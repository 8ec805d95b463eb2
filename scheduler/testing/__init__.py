"""Runs an application's jobs on a throwaway database, with a movable clock.

pytest loads this package in every run, so the worker and the local server are imported only on use.
Only `plugin` needs pytest.
"""

from scheduler.testing.fake import FakeJob, fake_job
from scheduler.testing.harness import BlockingSchedulerTest, SchedulerTest

__all__ = ["BlockingSchedulerTest", "FakeJob", "SchedulerTest", "fake_job"]

pytest_plugins = ["scheduler.testing.plugin"]
