"""A small workflow, for the tests of what operators see."""

from pydantic import SecretStr

from scheduler import Abort, current_job
from tests.support.waiting import drain

SECRET = "hunter2-token"


def sign_in() -> SecretStr:
    return SecretStr(SECRET)


async def waiting_order(app):
    """Add a job that has two steps behind it, and waits for "approved". "no" makes it fail."""

    @app.job
    async def order():
        job = current_job()
        await job.step("sign-in", sign_in)
        await job.step("charge", lambda: {"receipt": "<b>r-17</b>"})
        if (answer := await job.wait_for("approved", "3 days")) == "no":
            raise Abort("Rejected.")
        return answer

    job = await order.now()
    await drain(app)
    return await app.get(job)
