import asyncio
import json
from contextlib import suppress

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from scheduler import Retry, Snooze, current_job
from scheduler.tracing import instrument
from tests.support.processes import exit_code
from tests.support.waiting import drain

tracer = trace.get_tracer("shop")


@pytest.fixture(scope="module")
def exporter():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


@pytest.fixture
def spans(app, exporter):
    instrument(app)
    instrument(app)
    exporter.clear()
    return lambda name: [span for span in exporter.get_finished_spans() if span.name == name]


async def test_each_way_of_adding_a_job_carries_the_trace_into_the_handler(app, spans):
    @app.job
    async def on_loop():
        tracer.start_span("inside").end()

    @app.job
    def on_thread():
        tracer.start_span("inside").end()

    with tracer.start_as_current_span("request") as request:
        job = await on_loop.options(meta={"tenant": "a"}).now()
        await app.schedule(app.clock.now(), "on_thread")
        await on_loop.push([{}])
        await asyncio.to_thread(on_thread.sync.now)
        await asyncio.to_thread(app.sync.push, "on_loop", [{}])
    await drain(app)
    runs = spans("process on_loop") + spans("process on_thread")
    assert [run.parent.span_id for run in runs] == [request.context.span_id] * 5
    assert {one.parent.span_id for one in spans("inside")} == {run.context.span_id for run in runs}
    assert [run.links[0].context.span_id for run in runs] == [request.context.span_id] * 5
    assert {run.attributes["messaging.operation.name"] for run in runs} == {"process"}
    assert job.id in {run.attributes["messaging.message.id"] for run in runs}
    assert (await app.get(job.id)).meta == {"tenant": "a", "otel": job.meta["otel"]}


async def test_a_bulk_call_has_one_span_that_links_to_each_items_trace(app, spans):
    index = app.bulk(10, name="index")(lambda items: None)
    for _ in range(2):
        with tracer.start_as_current_span("request"):
            await index.push([1, 2])
    await drain(app)
    (call,) = spans("process index")
    requests = [request.context.span_id for request in spans("request")]
    assert [link.context.span_id for link in call.links] == requests
    assert call.attributes["messaging.batch.message_count"] == 4


async def test_a_schedule_stays_unchanged_and_a_run_without_a_trace_starts_its_own(app, db, spans):
    app.job("tick")(lambda: None)
    stored = []
    for _ in range(2):
        with tracer.start_as_current_span("request"):
            await app.every("1 hour", "tick", run_now=True)
        stored.append(db.jobs.find_one())
    assert stored[0] == stored[1]
    assert (await app.now("tick")).meta == {}
    for junk in ("text", {"traceparent": 7}, {"traceparent": "wrong"}):
        await app.now("tick", meta={"otel": junk})
    with tracer.start_as_current_span("startup"):
        await drain(app)
    assert [run.parent for run in spans("process tick")] == [None] * 5
    assert await app.count(state="succeeded") == 4


async def test_failures_and_timeouts_are_errors_without_passwords_but_a_snooze_is_none(app, spans):
    @app.job
    def fails():
        raise OSError("No route to mongodb://shop:hunter2@db/shop")

    @app.job(timeout=0.01)
    async def hangs():
        await asyncio.Event().wait()

    @app.job
    def snoozes():
        raise Snooze("1 hour")

    for job in (fails, hangs, snoozes):
        await job.now()
    await drain(app)
    runs = [spans(f"process {name}")[0] for name in ("fails", "hangs", "snoozes")]
    assert [run.status.is_ok for run in runs] == [False, False, True]
    assert [run.attributes.get("error.type") for run in runs] == ["OSError", "stopped", None]
    assert "No route" in runs[0].events[0].attributes["exception.message"]
    assert "hunter2" not in runs[0].to_json()


async def test_the_type_of_a_librarys_error_has_its_module(app, spans):
    await app.job("parses")(lambda: json.loads("")).now()
    await drain(app)
    assert spans("process parses")[0].attributes["error.type"] == "json.decoder.JSONDecodeError"


@pytest.mark.parametrize("name", ["on_loop", "on_thread"])
async def test_each_attempt_of_a_step_is_a_span_and_a_replay_makes_none(app, spans, name):
    answers, twice = iter(["x", "1"]), Retry(2, delay=0.001)

    async def write(session):
        tracer.start_span("inside").end()

    @app.job
    async def on_loop():
        await current_job().options(retry=twice).step("parse", lambda: int(next(answers)))
        await current_job().transaction("write", write)
        await current_job().wait_for("go")

    @app.job
    def on_thread():
        current_job().sync.options(retry=twice).step("parse", lambda: int(next(answers)))
        current_job().sync.transaction("write", write)
        current_job().sync.wait_for("go")

    job = await app.now(name)
    await drain(app)
    await app.signal("go", id=job.id)
    await drain(app)
    runs, steps = spans(f"process {name}"), spans("step parse") + spans("step write")
    assert [run.status.is_ok for run in runs] == [True, True]
    assert [step.attributes.get("error.type") for step in steps] == ["ValueError", None, None]
    assert {step.parent.span_id for step in steps} == {runs[0].context.span_id}
    assert [one.parent.span_id for one in spans("inside")] == [steps[2].context.span_id]


async def test_a_workflows_span_ends_as_its_run_does_whatever_the_handler_raises(app, spans):
    @app.job
    async def waits():
        async with asyncio.TaskGroup() as group:
            group.create_task(current_job().sleep("1 hour"))

    @app.job
    async def halts():
        with suppress(BaseException):
            await current_job().step("odd", object)

    for job in (waits, halts):
        await job.now()
    await drain(app)
    assert spans("process waits")[0].status.is_ok
    for span in (spans("process halts")[0], spans("step odd")[0]):
        assert "cannot be recorded" in span.status.description


async def test_a_handler_in_a_child_process_runs_under_the_workers_span(app, deployment, spans):
    deployment.define("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
        from scheduler.tracing import instrument

        class Marks(SpanProcessor):
            def on_end(self, span):
                mark(span.name, id=span.context.span_id, parent=span.parent.span_id,
                     ok=span.status.is_ok)

        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(Marks())
        instrument(app)

        @app.job(run_in="process")
        def crunch():
            trace.get_tracer("shop").start_span("inside").end()
            current_job().sync.step("sum", sum, [1, 2])
            current_job().sync.sleep("1 hour")
    """)
    with tracer.start_as_current_span("request") as request:
        await app.now("crunch")
    assert await exit_code(deployment.worker("--drain")) == 0
    (run,), (inside,) = deployment.marks("process crunch"), deployment.marks("inside")
    assert (run["parent"], inside["parent"]) == (request.context.span_id, run["id"])
    assert run["pid"] != inside["pid"]
    (step,) = deployment.marks("step sum")
    assert (step["parent"], step["pid"], run["ok"]) == (run["id"], inside["pid"], True)


async def test_a_worker_that_does_not_trace_never_imports_opentelemetry(app, deployment):
    deployment.define("""
        @app.job
        def look():
            return [name for name in sys.modules if name.startswith("opentelemetry")]
    """)
    job = await app.now("look")
    assert await exit_code(deployment.worker("--drain")) == 0
    assert await app.result(job.id) == []
