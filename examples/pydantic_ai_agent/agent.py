from pydantic_ai import Agent, ModelRetry
from scripted import model  # for a real one: model = "anthropic:claude-haiku-5-5"
from zicato_examples.orders import order_status

agent = Agent(model, instructions="Answer questions about orders.", retries=3)


@agent.tool_plain
def find_order(order_id: str) -> str:
    # zicato:mutable id="find_order"
    """Look up an order."""
    try:
        return order_status(order_id)
    except LookupError as error:
        raise ModelRetry(str(error)) from error


async def run(message: str) -> str:
    return (await agent.run(message)).output
