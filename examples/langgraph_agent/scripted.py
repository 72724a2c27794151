"""The shop's script as a LangChain chat model."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from zicato_examples.orders import INPUT_TOKENS, OUTPUT_TOKENS, next_step

USAGE = {
    "input_tokens": INPUT_TOKENS,
    "output_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


class Scripted(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(description=tools[0].description)

    def _generate(self, messages, stop=None, run_manager=None, description="", **options):
        results = [message.text for message in messages if message.type == "tool"]
        step = next_step(messages[0].text, description, results)
        if isinstance(step, str):
            reply = AIMessage(step, usage_metadata=USAGE)
        else:
            call = {"name": step.name, "args": step.args, "id": f"call_{len(results)}"}
            reply = AIMessage("", tool_calls=[call], usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=reply)])


model = Scripted()
