"""The shop's script as an openai-agents model."""

from agents import Usage
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from zicato_examples.orders import INPUT_TOKENS, OUTPUT_TOKENS, next_step


def respond(call):
    results = [item["output"] for item in call.input if "output" in item]
    step = next_step(call.input[0]["content"], call.tools[0].description, results)
    if isinstance(step, str):
        item = assistant_message(step)
    else:
        item = function_call(step.name, step.args, call_id=f"call_{len(results)}")
    usage = Usage(requests=1, input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
    return ModelStep(output=[item], usage=usage)


model = ScriptedModel([ModelStep.respond(respond)] * 10, emit_traces=True)
