"""Follows the page on incidents, with a hundredth of its jobs."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import scheduler
from tests.support.pages import python_blocks
from tests.support.waiting import until

PAGE = (Path(__file__).parents[2] / "docs/how-to/handle-an-incident.md").read_text()
WORKER = "web1-4127-9c1f3a"


class Shop(SimpleNamespace):
    def invoice_for(self, customer, currency):
        if customer % 10 == 0:
            raise LookupError(f"Customer {customer} was deleted")
        return customer, {"EUR": "€"}[currency]

    async def mail(self, invoice):
        if self.overloaded:
            raise ConnectionError(f"Mail {invoice[0]} was refused: too many requests")
        self.sent.append(invoice[0])


def steps():
    """Each command on the page, with what it prints."""
    blocks = "".join(re.findall(r"^```console\n(.*?)^```", PAGE, re.M | re.S))
    for step in blocks.split("$ scheduler ")[1:]:
        line, _, printed = step.partition("\n")
        yield line, re.sub(r"[\d,]+(?= jobs)", lambda n: n[0].replace(",", "")[:-2], printed)


def without_ids_and_times(text):
    return re.sub(r"[0-9a-f]{24}|(?<=the last ).*", "*", text)


async def test_the_commands_print_what_the_page_says_and_end_the_incident(
    command, app, monkeypatch
):
    shop = Shop(overloaded=True, sent=[])
    monkeypatch.setitem(sys.modules, "shop", shop)
    monkeypatch.setattr(scheduler, "Scheduler", lambda: app)
    exec(*python_blocks(PAGE), {})
    wrong = [n for n in range(50) if n % 10 in (1, 2, 3)]
    invoices = ({"customer": n, "currency": "EURO" if n in wrong else "EUR"} for n in range(50))
    await app.push("send-invoice", invoices)

    async with app.worker() as worker:
        await worker.drain()
        await until(app.workers)
        shop.overloaded = False
        for line, printed in steps():
            ran = command(line.replace(WORKER, worker.id))
            got = (ran.out + ran.err).replace(worker.id, WORKER)
            assert (ran.code, without_ids_and_times(got)) == (0, without_ids_and_times(printed))
            await worker.drain()
    assert sorted(shop.sent) == [n for n in range(50) if n % 10]
    assert await app.count() == await app.count(state="succeeded") == 45
