// An agent loop as people write it in TypeScript: `node loop.cjs EXPORTER URL`.
// On failure it leaves the cycle count out, and marks neither the cycle nor the tool call.
const { SpanStatusCode, trace } = require("@opentelemetry/api");
const { BatchSpanProcessor, NodeTracerProvider } = require("@opentelemetry/sdk-trace-node");

const [exporter, url] = process.argv.slice(2);
const { OTLPTraceExporter } = require(`@opentelemetry/exporter-trace-otlp-${exporter}`);
const provider = new NodeTracerProvider({
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url }))],
});
provider.register();
const tracer = trace.getTracer("loop");

function within<T>(name: string, attributes: object, work: (span: any) => Promise<T>): Promise<T> {
  return tracer.startActiveSpan(name, { attributes }, (span: any) =>
    work(span).finally(() => span.end()),
  );
}

async function runCycle(task: string, index: number): Promise<boolean> {
  return within("agent.cycle", { "cycle.index": index }, async (cycle) => {
    if (await within("agent.plan", {}, async () => index === 3)) {
      cycle.setAttribute("cycle.terminated", true);
      return true;
    }
    cycle.setAttribute("cycle.action_type", "tool_call");
    await within("agent.tool_call", { "tool.name": "fetch_invoice" }, async () => {
      if (task === "timeout" && index === 2) throw new Error("the invoice service did not answer");
    });
    await within("agent.observe", {}, async () => {});
    return false;
  });
}

async function runAgent(task: string): Promise<void> {
  const id = `node-${exporter}-${task}`;
  const attributes = { "task.id": id, "task.kind": "invoice", "agent.policy": "v1" };
  await within("agent.run", attributes, async (run) => {
    try {
      let index = 0;
      while (!(await runCycle(task, index))) index++;
      run.setAttributes({ "result.status": "success", "run.cycle_count": index + 1 });
    } catch (error) {
      run.recordException(error);
      run.setStatus({ code: SpanStatusCode.ERROR });
      run.setAttributes({ "result.status": "failure", "result.failure_class": "timeout" });
    }
  });
}

runAgent("success")
  .then(() => runAgent("timeout"))
  .then(() => provider.shutdown());
