"""The shop's script as a pydantic-ai model."""

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage
from zicato_examples.orders import INPUT_TOKENS, OUTPUT_TOKENS, next_step


async def respond(messages, info):
    question, *results = [str(message.parts[-1].content) for message in messages[::2]]
    step = next_step(question, info.function_tools[0].description, results)
    part = TextPart(step) if isinstance(step, str) else ToolCallPart(step.name, step.args)
    usage = RequestUsage(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
    return ModelResponse(parts=[part], usage=usage)


model = FunctionModel(respond)
