"""The shop's script as a google-adk model."""

from google.adk.models import BaseLlm, LlmResponse
from google.genai import types
from zicato_examples.orders import INPUT_TOKENS, OUTPUT_TOKENS, next_step


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        first, *later = [content.parts[0] for content in llm_request.contents]
        results = [str(part.function_response.response) for part in later[1::2]]
        tool = llm_request.config.tools[0].function_declarations[0]
        step = next_step(first.text, tool.description, results)
        if isinstance(step, str):
            part = types.Part(text=step)
        else:
            part = types.Part.from_function_call(name=step.name, args=step.args)
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=INPUT_TOKENS, candidates_token_count=OUTPUT_TOKENS
        )
        yield LlmResponse(content=types.ModelContent(part), usage_metadata=usage)


model = Scripted(model="scripted")
