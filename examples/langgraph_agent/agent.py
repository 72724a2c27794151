from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from scripted import model  # for a real one, any LangChain chat model
from zicato_examples.orders import order_status


@tool
def find_order(order_id: str) -> str:
    # zicato:mutable id="find_order"
    """Look up an order."""
    return order_status(order_id)


def think(state: MessagesState) -> MessagesState:
    return {"messages": [model.bind_tools([find_order]).invoke(state["messages"])]}


builder = StateGraph(MessagesState)
builder.add_node("think", think)
builder.add_node("tools", ToolNode([find_order], handle_tool_errors=True))
builder.add_edge(START, "think")
builder.add_conditional_edges("think", tools_condition)
builder.add_edge("tools", "think")
graph = builder.compile()


def run(message: str, session) -> str:
    return graph.invoke({"messages": [*session.history, message]})["messages"][-1].text
