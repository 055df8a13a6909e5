"""What every client is asked, so that the tests differ only in the client."""

from pydantic import BaseModel

MODEL = "gpt-4o"  # an alias in the default config
CAPITAL = "What is the capital of France? Answer in one word."
WEATHER = "What is the weather in Paris?"
EXTRACT = "Extract the person: Ada is 36 years old."
FACTS = [
    "The canteen closes at 15:00.",
    "A parking permit costs 45 dollars a month.",
    "Laptops are replaced every four years.",
]
PARKING = "How much does a parking permit cost?"
TOO_LONG = "word " * 40_000


class Person(BaseModel):
    """A person's name and age."""

    name: str
    age: int


ADA = Person(name="Ada", age=36)


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 17 degrees and foggy in {city}."
