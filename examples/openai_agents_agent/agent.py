from agents import Agent, Runner, function_tool
from scripted import model  # for a real one, the name of an OpenAI model
from zicato_examples.orders import order_status


@function_tool
def find_order(order_id: str) -> str:
    # zicato:mutable id="find_order"
    """Look up an order."""
    return order_status(order_id)


agent = Agent(
    name="support", model=model, instructions="Answer questions about orders.", tools=[find_order]
)


async def run(message: str) -> str:
    return (await Runner.run(agent, message)).final_output
