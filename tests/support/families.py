"""For each family of models: a few lines of template in its markup, and what its models write."""

from dataclasses import dataclass

from tests.support.tiny import CHATML


@dataclass(frozen=True)
class Family:
    dialect: str
    template: str
    control: str  # its control tokens
    calls: tuple[str, str | None]  # the first of CALLS, and both
    thought: str = ""  # THOUGHT, from wherever the prompt ends
    answer: str = "{}"  # around the content
    ends: tuple[str, str] = ("</s>", "</s>")  # of an answer, and of calls
    keeps_tokens: bool = True  # its template writes a thought and a call back as they were


THOUGHT = "Größe?"
CALLS = [("weather", {"city": "Zürich", "dry": True, "zip": "8001"}), ("ring", {})]
ARGUMENTS = '{"city": "Zürich", "dry": true, "zip": "8001"}'
FIRST, SECOND = (
    f'{{"name": "weather", "arguments": {ARGUMENTS}}}',
    '{"name": "ring", "arguments": {}}',
)
TOOLS = "{% if tools %}<|start|>tools\n{{ tools | tojson }}</s>{% endif %}"


def template(call="", before="", between="", after="", thought="", prompt="", check="", head=TOOLS):
    """`call` writes one call, `c`, whose function is `f`. The message is `m`."""
    return (
        (head + "{% for m in messages %}" + check + "<|start|>{{ m.role }}\n" + thought)
        + ("{{ m.content }}{% if m.tool_calls %}" + before)
        + ("{% for c in m.tool_calls %}{% set f = c.function %}" + call)
        + ("{% if not loop.last %}{{ " + repr(between) + " }}{% endif %}{% endfor %}" + after)
        + "{% endif %}</s>{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n"
        + (prompt + "{% endif %}")
    )


def past(opening, closing, key="reasoning_content"):
    return f"{{% if m.{key} %}}{{{{ {opening!r} + m.{key} + {closing!r} }}}}{{% endif %}}"


def each_argument(text):
    return "{% for k, v in f.arguments.items() %}{{ " + text + " }}{% endfor %}"


def refuse(condition):
    return "{% if " + condition + " %}{{ raise_exception('no') }}{% endif %}"


HERMES = "<tool_call>\n{{ f | tojson }}\n</tool_call>"
HERMES_CALLS = (
    f"<tool_call>\n{FIRST}\n</tool_call>",
    f"<tool_call>\n{FIRST}\n</tool_call>\n<tool_call>\n{SECOND}\n</tool_call>",
)
XML = (
    "<tool_call>\n<function={{ f.name }}>\n"
    + each_argument(r"'<parameter=' ~ k ~ '>\n' ~ v ~ '\n</parameter>\n'")
    + "</function>\n</tool_call>"
)
XML_ONE = (
    "<tool_call>\n<function=weather>\n<parameter=city>\nZürich\n</parameter>\n<parameter=dry>\nTrue"
    "\n</parameter>\n<parameter=zip>\n8001\n</parameter>\n</function>\n</tool_call>"
)
XML_TWO = XML_ONE + "\n<tool_call>\n<function=ring>\n</function>\n</tool_call>"
QWEN_TOKENS = "<think> </think> <tool_call> </tool_call>"
NO_THOUGHT = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
NINE = refuse("c.id | length != 9")


def glm(dialect, gap, **more):
    pair = f"<arg_key>%s</arg_key>{gap}<arg_value>%s</arg_value>{gap}"
    call = f"<tool_call>{{{{ f.name + {gap!r} }}}}"
    call += each_argument(f"{pair!r} % (k, v if v is string else v | tojson)") + "</tool_call>"
    pairs = pair % ("city", "Zürich") + pair % ("dry", "true") + pair % ("zip", "8001")
    one = f"<tool_call>weather{gap}{pairs}</tool_call>"
    return Family(
        dialect,
        template(call, between=gap, thought=past("<think>", "</think>" + gap), **more),
        QWEN_TOKENS + " <arg_key> </arg_key> <arg_value> </arg_value> <|user|> <|observation|>",
        (one, f"{one}{gap}<tool_call>ring{gap}</tool_call>"),
        f"{'' if more else '<think>'}{THOUGHT}</think>{gap}",
        ends=("<|user|>", "<|observation|>"),
    )


HARMONY = (
    "<|start|>system<|message|>{{ reasoning_effort }} {{ tools | tojson }}<|end|>"
    "{% for m in messages %}"
    + refuse("m.tool_calls and m.content and m.thinking")
    + past("<|start|>assistant<|channel|>analysis<|message|>", "<|end|>", "thinking")
    + "<|start|>{{ m.role }}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    "{{ ' to=functions.' + f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}"
    "<|call|>{% else %}{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>{{ m.content }}"
    "<|end|>{% endif %}{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
ANALYSIS = f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant"


def harmony(call, keeps_tokens):
    tokens = "<|channel|> <|message|> <|constrain|> <|end|> <|call|> <|return|>"
    answer, ends = "<|channel|>final<|message|>{}", ("<|return|>", "<|call|>")
    return Family(
        "harmony", HARMONY, tokens, (call + ARGUMENTS, None), ANALYSIS, answer, ends, keeps_tokens
    )


# It wants the two sides to take turns, no empty turn, and a thought as a part.
MINISTRAL = (
    "{{ '[TOOLS]' ~ tools | tojson if tools }}"
    "{% set ns = namespace(next='user') %}{% for m in messages %}"
    "{% if m.role in ('user', 'assistant') and not m.tool_calls %}"
    + refuse("m.role != ns.next or (m.role == 'assistant' and not m.content)")
    + "{% set ns.next = 'assistant' if m.role == 'user' else 'user' %}{% endif %}"
    + refuse("m.role == 'system' and not loop.first")
    + "{% if m.role != 'assistant' %}[INST]{{ m.content }}[/INST]{% else %}"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '[THINK]' + p.thinking + '[/THINK]' }}"
    "{% endfor %}{% endif %}"
    "{% for c in m.tool_calls or [] %}[TOOL_CALLS]{{ c.function.name }}[ARGS]"
    "{{ c.function.arguments | tojson }}{% endfor %}</s>{% endif %}{% endfor %}"
)
MINISTRAL_ONE = f"[TOOL_CALLS]weather[ARGS]{ARGUMENTS}"
GEMMA = (
    "<|tool_call>call:{{ f.name }}{{ '{' }}"
    + each_argument(
        """k ~ ':' ~ ('<|"|>' ~ v ~ '<|"|>' if v is string else v | tojson)"""
        " ~ (',' if not loop.last)"
    )
    + "}<tool_call|>"
)
GEMMA_ONE = (
    '<|tool_call>call:weather{city:<|"|>Zürich<|"|>,dry:true,zip:<|"|>8001<|"|>}<tool_call|>'
)
LFM = "<|tool_call_start|>[weather(city=%s, dry=True, zip=%s)%s]<|tool_call_end|>"
DEEPSEEK = " ".join(
    f"<｜tool▁{each}｜>" for each in "calls▁begin call▁begin sep call▁end calls▁end".split()
)
ALL, CALL, SEP, END, END_ALL = DEEPSEEK.split()
DEEPSEEK_ONE = f"{ALL}{CALL}weather{SEP}{ARGUMENTS}{END}"
DO_ONE = "<do weather><arg city>Zürich</arg><arg dry>true</arg><arg zip>8001</arg></do>"
WITH_ID = '%s, "id": "abcdefgh1"}'

FAMILIES = {
    "qwen3": Family(
        "hermes",
        template(
            HERMES, between="\n", thought=past("<think>\n", "\n</think>\n\n"), prompt=NO_THOUGHT
        ),
        QWEN_TOKENS,
        HERMES_CALLS,
        f"<think>\n{THOUGHT}\n</think>\n\n",
    ),
    "qwen3.5": Family(
        "qwen-xml",
        template(
            XML, between="\n", thought=past("<think>\n", "\n</think>\n\n"), prompt="<think>\n"
        ),
        QWEN_TOKENS,
        (XML_ONE, XML_TWO),
        f"{THOUGHT}\n</think>\n\n",
    ),
    "qwen3-coder": Family("qwen-xml", template(XML, between="\n"), "", (XML_ONE, XML_TWO)),
    "nemotron3": Family(
        "qwen-xml",
        template(XML + "\n", thought=past("<think>\n", "\n</think>\n"), prompt="<think>\n"),
        QWEN_TOKENS,
        (XML_ONE + "\n", XML_TWO + "\n"),
        f"{THOUGHT}\n</think>\n",
    ),
    "gpt-oss": harmony(" to=functions.weather<|channel|>commentary json<|message|>", True),
    "gpt-oss-channel-first": harmony(
        "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>", False
    ),
    "gemma4": Family(
        "gemma4",
        template(GEMMA, thought=past("<|channel>thought\n", "\n<channel|>", "reasoning")),
        '<|channel> <channel|> <|tool_call> <tool_call|> <|"|> <turn|> <|tool_response>',
        (GEMMA_ONE, GEMMA_ONE + "<|tool_call>call:ring{}<tool_call|>"),
        f"<|channel>thought\n{THOUGHT}\n<channel|>",
        ends=("<turn|>", "<|tool_response>"),
    ),
    "ministral3": Family(
        "ministral",
        MINISTRAL,
        "[THINK] [/THINK] [TOOL_CALLS] [ARGS] [INST] [/INST]",
        (MINISTRAL_ONE, MINISTRAL_ONE + "[TOOL_CALLS]ring[ARGS]{}"),
        f"[THINK]{THOUGHT}[/THINK]",
    ),
    "devstral": Family(
        "ministral",
        template("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
        "[TOOL_CALLS] [ARGS]",
        (MINISTRAL_ONE, MINISTRAL_ONE + "[TOOL_CALLS]ring[ARGS]{}"),
    ),
    "mistral-nemo": Family(
        "mistral",
        template(NINE + '{{ (f | tojson)[:-1] }}, "id": "{{ c.id }}"}', "[TOOL_CALLS][", ", ", "]"),
        "[TOOL_CALLS]",
        (
            f"[TOOL_CALLS][{WITH_ID % FIRST[:-1]}]",
            f"[TOOL_CALLS][{WITH_ID % FIRST[:-1]},{WITH_ID % SECOND[:-1]}]",
        ),
        keeps_tokens=False,
    ),
    "mistral-small": Family(
        "mistral-args",
        template(
            NINE + "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}"
        ),
        "[TOOL_CALLS] [CALL_ID] [ARGS]",
        (
            one := f"[TOOL_CALLS]weather[CALL_ID]abcdefgh1[ARGS]{ARGUMENTS}",
            one + "[TOOL_CALLS]ring[CALL_ID]abcdefgh2[ARGS]{}",
        ),
        keeps_tokens=False,
    ),
    "glm4.6": glm("glm", "\n"),
    "glm4.7": glm("glm-4.7", "", prompt="<think>"),
    "lfm2": Family(
        "lfm2",
        "{{ '<|tool_list_start|>' ~ tools | tojson if tools }}" + CHATML,
        "<|tool_list_start|> <|tool_call_start|> <|tool_call_end|>",
        (LFM % ('"Zürich"', '"8001"', ""), LFM % (r"'Z\xfcrich'", "'8001'", ", ring()")),
    ),
    "granite3": Family(
        "granite3",
        "{{ 'Use <|tool_call|> followed by a JSON list' ~ tools | tojson if tools }}"
        "{{ 'Use <think></think><response></response>' if thinking }}" + CHATML,
        "<|tool_call|>",
        (f"<|tool_call|>[{FIRST}]", f"<tool_call>[{FIRST},\n  {SECOND}\n]"),
        f"<think>{THOUGHT}</think>",
        "<response>{}</response>",
        keeps_tokens=False,
    ),
    "granite4": Family("hermes", template(HERMES, between="\n"), QWEN_TOKENS, HERMES_CALLS),
    "deepseek3.1": Family(
        "deepseek",
        template(
            f"{CALL}{{{{ f.name }}}}{SEP}{{{{ f.arguments | tojson }}}}{END}",
            ALL,
            "",
            END_ALL,
            prompt="<think>",
            head="",
        ),
        DEEPSEEK,
        (DEEPSEEK_ONE + END_ALL, f"{DEEPSEEK_ONE}{CALL}ring{SEP}{{}}{END}{END_ALL}"),
        f"{THOUGHT}</think>",
        keeps_tokens=False,
    ),
    "llama3": Family(
        "llama3",
        template(
            '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}',
            check=refuse("m.tool_calls and m.tool_calls | length > 1"),
        ),
        "<|python_tag|> <|eom_id|> <|eot_id|>",
        ("<|python_tag|>" + FIRST.replace("arguments", "parameters"), None),
        ends=("<|eot_id|>", "<|eom_id|>"),
        keeps_tokens=False,
    ),
    "phi4-mini": Family(
        "phi4",
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}"
        "{{ '<|tool|>' + m.tools + '<|/tool|>' if m.tools }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}",
        "<|tool|> <|/tool|> <|tool_call|> <|/tool_call|> <|end|>",
        (
            f"<|tool_call|>[{FIRST}]<|/tool_call|>",
            f"<|tool_call|>[{FIRST}, {SECOND}]<|/tool_call|>",
        ),
        ends=("<|end|>", "<|end|>"),
    ),
    "unseen": Family(
        "derived",
        template(
            "<do {{ f.name }}>{{ f.arguments | tojson }}</do>",
            "<all>",
            ";",
            "</all>",
            past("<muse>", "</muse>"),
        ),
        "<muse> </muse>",
        (
            f"<all><do weather>{ARGUMENTS}</do></all>",
            f"<all><do weather>{ARGUMENTS}</do>;<do ring>{{}}</do></all>",
        ),
        f"<muse>{THOUGHT}</muse>",
    ),
    "unseen-pairs": Family(
        "derived",
        template(
            "<do {{ f.name }}>"
            + each_argument("'<arg ' ~ k ~ '>' ~ (v if v is string else v | tojson) ~ '</arg>'")
            + "</do>",
            thought=past("Thought: ", "\nAnswer: "),
        ),
        "",
        (DO_ONE, DO_ONE + "<do ring></do>"),
        f"Thought: {THOUGHT}\nAnswer: ",
    ),
    "plain": Family("generic", CHATML, "", HERMES_CALLS),
}
