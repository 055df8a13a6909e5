"""Whether a grammar changes what a model extracts: python benchmarks/records.py [URL]

It asks for 100 records in six languages, at temperature 0: once with no format, and once under
each format. Where the free reply is JSON that fits the schema, the others must have its values.
"""

import json
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import jsonschema

LANGUAGES = [  # a sentence, names and towns
    ("{} paid {} EUR in {}.", "Zoë O'Neill,Renée Brontë,Ann Lee", "Cork,St. John's"),
    ("{} hat {} EUR in {} bezahlt.", "Jürgen Müßig,Käthe Größer,Björn Weiß", "Köln,Zürich"),
    ("{} a payé {} EUR à {}.", "François Lefèvre,Anaïs Noël,Hélène Côté", "Genève,Nîmes"),
    ("{} pagó {} EUR en {}.", "Iñigo Muñoz,María Peña,José Ibáñez", "Cádiz,A Coruña"),
    ("{} заплатил {} EUR в городе {}.", "Пётр Ильин,Юрий Щукин,Олег Лыков", "Тверь,Сочи"),
    ("{0}在{2}支付了{1} EUR。", "王小明,李秀英,张伟", "上海,成都"),
]
INSTRUCTION = "Extract name, amount, currency and town as JSON. Reply with the JSON object alone."
PROPERTIES = {
    "amount": {"type": "number", "minimum": 0},
    "currency": {"enum": ["CHF", "EUR", "USD"]},
    "name": {"type": "string", "pattern": "^[^0-9]+$"},
    "town": {"type": "string", "maxLength": 40},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "additionalProperties": False}
FORMATS = {
    "json_schema": {"type": "json_schema", "json_schema": {"name": "record", "schema": SCHEMA}},
    "json_object": {"type": "json_object"},
}


def sentences() -> list[str]:
    rng, made = random.Random(0), []
    for index in range(100):
        sentence, names, towns = LANGUAGES[index % len(LANGUAGES)]
        amount = rng.choice([rng.randrange(5, 2000), f"{rng.uniform(5, 900):.2f}"])
        made.append(
            sentence.format(rng.choice(names.split(",")), amount, rng.choice(towns.split(",")))
        )
    return made


def ask(url: str, sentence: str, wanted: dict[str, Any] | None) -> Any:
    """The reply's value, or None if it is not JSON."""
    messages = [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": sentence}]
    body = {"messages": messages, "temperature": 0, "max_tokens": 120, "response_format": wanted}
    reply = httpx.post(f"{url}/chat/completions", json=body, timeout=600, trust_env=False)
    try:
        return json.loads(reply.raise_for_status().json()["choices"][0]["message"]["content"])
    except ValueError:
        return None


def compare(url: str, sentence: str) -> list[str]:
    free = ask(url, sentence, None)
    if not jsonschema.Draft202012Validator(SCHEMA).is_valid(free):
        return ["the free reply is not valid"]
    verdicts = []
    for name, wanted in FORMATS.items():
        if (value := ask(url, sentence, wanted)) != free:
            print(f"{name}: {value}, where the free reply is {free}")
        verdicts.append(f"{name}: {'same' if value == free else 'DIFFERENT'}")
    return verdicts


def main() -> None:
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000/v1"
    with ThreadPoolExecutor(8) as pool:
        verdicts = pool.map(lambda sentence: compare(url, sentence), sentences())
        print(dict(Counter(verdict for each in verdicts for verdict in each)))


if __name__ == "__main__":
    main()
