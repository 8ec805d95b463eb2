"""Workflows: handlers that record their steps, and wait without holding a worker.

A handler always runs from the top. Each step or wait that it reaches has a *key*: its kind, its
name, and how often the run has used that name before. If the job's *pass* has a finished *record*
under that key, the call gives the recorded value or error. Otherwise the call does its work, and
stores the record before it returns.

A wait that cannot end yet raises `Suspension`, which ends the run. The job is `waiting` until the
wait can end, and then runs from the top again.

    records   the values that are stored, and the `Recorder` that stores them
    calls     `step`, `sleep` and the other methods of `current_job()`
    run       one run's state: what is recorded, what is under way, and why the run must end
    steps     how a step or a transaction is made
    ids       the ids of the jobs that a step adds
    waits     how each wait ends
    values    a step's value, to its stored form and back
    errors    the same for a step's error
"""
