from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner
from scripted import model  # for a real one, the name of a Gemini model
from zicato_examples.orders import order_status


def find_order(order_id: str) -> dict[str, str]:
    # zicato:mutable id="find_order"
    """Look up an order."""
    try:
        return {"state": order_status(order_id)}
    except LookupError as error:
        return {"error": str(error)}


agent = Agent(
    name="support", model=model, instruction="Answer questions about orders.", tools=[find_order]
)
runner = InMemoryRunner(agent)


async def run(message: str) -> str:
    events = await runner.run_debug(message, quiet=True)
    return events[-1].content.parts[-1].text
