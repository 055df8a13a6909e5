"""An agent that uses tools: the whole loop, on the Responses API.

pip install openai
eval "$(inhouse env)"
OPENAI_API_KEY=none python examples/agent.py "What is 23 times 37?"
"""

import argparse
import sys
from datetime import date
from functools import partial

from openai import OpenAI, pydantic_function_tool
from openai.types.responses import ResponseInputParam
from pydantic import BaseModel

MAX_STEPS = 5


class Multiply(BaseModel):
    """Multiply two whole numbers."""

    a: int
    b: int

    def run(self) -> str:
        return str(self.a * self.b)


class Weekday(BaseModel):
    """Find the day of the week of a date."""

    day: date

    def run(self) -> str:
        return self.day.strftime("%A")


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question, with the help of tools.")
    parser.add_argument("question")
    question = parser.parse_args().question

    tools = [pydantic_function_tool(Multiply), pydantic_function_tool(Weekday)]
    ask = partial(OpenAI().responses.parse, model="gpt-4o", tools=tools, temperature=0)
    response = ask(input=question)
    for _ in range(MAX_STEPS):
        results: ResponseInputParam = []
        for call in response.output:
            if call.type == "function_call":
                assert isinstance(call.parsed_arguments, Multiply | Weekday)
                output = call.parsed_arguments.run()
                print(f"{call.name}({call.parsed_arguments}) -> {output}")
                results.append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": output}
                )
        if not results:
            print(response.output_text)
            return
        response = ask(input=results, previous_response_id=response.id)
    sys.exit(f"No answer after {MAX_STEPS} rounds of tool calls. Ask a simpler question.")


if __name__ == "__main__":
    main()
