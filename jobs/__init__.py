"""This deployment's jobs. A worker imports every module here: replace them with your own."""

from scheduler import Scheduler

app = Scheduler()
