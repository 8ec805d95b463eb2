"""The only code that queries the scheduler's collections.

The main files follow a job through its states:

    enqueue         adds a job: queued, or waiting if it has parents
    dependencies    waiting -> queued, when the parents have succeeded
    limits          queued <-> waiting, while a limit blocks the job's key
    fetch           finds the queued jobs that are due
    lock            queued -> running
    renew           keeps a running job's lock from expiring
    release         running -> queued, succeeded, failed or cancelled. Every lock ends here.
    rescue          releases the jobs whose lock has expired
    manage          cancels, removes, reschedules and retries jobs for users
    recurring       declares schedules, by the rules in recurring_rules

They share `documents`, which reads a job's document, `change`, which describes a write to one, and
`edit`, which writes a change without holding the lock. `query` and `stats` serve listings and
counts. `definitions`, `workers` and `mutex` each keep a small helper collection. `mongo/` has what
is particular to MongoDB and its drivers.
"""
