"""The dialects that are known by name. `tool_format` takes these names."""

from dataclasses import replace

from gateway.generation.dialects.dialect import (
    ID,
    PYTHON,
    THINK,
    CallSyntax,
    Dialect,
    Notation,
    Pairs,
    Section,
)

HERMES_CALLS = CallSyntax(
    lead="\n",
    before_name='<tool_call>\n{"name": "',
    after_name='", "arguments": ',
    after_arguments="}\n</tool_call>",
    between="\n",
)
LISTED_CALLS = CallSyntax(
    before_name='{"name": "',
    after_name='", "arguments": ',
    after_arguments="}",
    between=", ",
    closing="]",
)
GEMMA_THOUGHT = Section("<|channel>thought\n", "\n<channel|>")
MISTRAL_THOUGHT = Section("[THINK]", "[/THINK]")

# For a template that names its markers, and writes no past thought from which to learn them.
THOUGHTS = (
    THINK,
    GEMMA_THOUGHT,
    MISTRAL_THOUGHT,
    Section("Here is my thought process:\n", "\n\nHere is my response:\n"),
)

HARMONY_TYPES = (" json", " <|constrain|>json", "<|constrain|>json", "")

FAMILIES = (
    Dialect(name="hermes", calls=HERMES_CALLS),
    Dialect(
        name="qwen-xml",
        calls=CallSyntax(
            lead="\n\n",
            before_name="<tool_call>\n<function=",
            after_name=">\n",
            arguments=Pairs("<parameter=", ">\n", "\n</parameter>\n", PYTHON),
            after_arguments="</function>\n</tool_call>",
            other_starts=("<function=",),
            between="\n",
        ),
    ),
    Dialect(
        name="llama3",
        calls=CallSyntax(
            lead="\n",
            before_name='{"name": "',
            after_name='", "parameters": ',
            after_arguments="}",
            between=None,
            other_starts=tuple(
                tag + start
                for tag in ("", "<|python_tag|>")
                for start in ('{"name": "', '{"name":"', '{"type": "function", "name": "')
            ),
            other_after_names=('","parameters":',),
        ),
        end_tokens=("<|eot_id|>", "<|eom_id|>"),
    ),
    Dialect(
        name="mistral",
        calls=replace(LISTED_CALLS, opening="[TOOL_CALLS][", after_arguments=f', "id": "{ID}"}}'),
    ),
    Dialect(
        name="mistral-args",
        calls=CallSyntax(before_name="[TOOL_CALLS]", after_name=f"[CALL_ID]{ID}[ARGS]"),
    ),
    Dialect(
        name="ministral",
        thought=MISTRAL_THOUGHT,
        calls=CallSyntax(before_name="[TOOL_CALLS]", after_name="[ARGS]"),
    ),
    Dialect(
        name="harmony",
        thought=Section("<|channel|>analysis<|message|>", "<|end|>"),
        preamble=Section("<|channel|>commentary<|message|>", "<|end|>"),
        answer=Section(
            "<|channel|>final<|message|>",
            "<|end|>",
            tuple(f"<|channel|>final{kind}<|message|>" for kind in HARMONY_TYPES if kind),
        ),
        next_message="<|start|>assistant",
        # The recipient stands before the channel or after it.
        calls=CallSyntax(
            before_name=" to=functions.",
            after_name="<|channel|>commentary json<|message|>",
            between=None,
            other_starts=("<|channel|>commentary to=functions.",),
            other_after_names=tuple(
                f"{channel}{kind}<|message|>"
                for channel in ("<|channel|>commentary", "")
                for kind in HARMONY_TYPES
            ),
        ),
        end_tokens=("<|return|>", "<|call|>"),
        efforts={"none": "low", "minimal": "low", "xhigh": "high", "max": "high"},
    ),
    Dialect(
        name="gemma4",
        thought=GEMMA_THOUGHT,
        calls=CallSyntax(
            before_name="<|tool_call>call:",
            arguments=Notation(
                quotes=('<|"|>',),
                escapes="none",
                has_python_words=True,
                has_bare_keys=True,
                keeps_order=False,
            ),
            after_arguments="<tool_call|>",
        ),
        end_tokens=("<turn|>", "<|tool_response>"),
    ),
    Dialect(
        name="glm",
        thought=Section("<think>", "</think>\n"),
        calls=CallSyntax(
            lead="\n",
            before_name="<tool_call>",
            after_name="\n",
            arguments=Pairs("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n"),
            after_arguments="</tool_call>",
            between="\n",
        ),
        end_tokens=("<|user|>", "<|observation|>"),
    ),
    Dialect(
        name="glm-4.7",
        thought=Section("<think>", "</think>"),
        calls=CallSyntax(
            before_name="<tool_call>",
            arguments=Pairs("<arg_key>", "</arg_key><arg_value>", "</arg_value>"),
            after_arguments="</tool_call>",
        ),
        end_tokens=("<|user|>", "<|observation|>"),
    ),
    Dialect(
        name="deepseek",
        calls=CallSyntax(
            opening="<｜tool▁calls▁begin｜>",
            before_name="<｜tool▁call▁begin｜>",
            after_name="<｜tool▁sep｜>",
            after_arguments="<｜tool▁call▁end｜>",
            closing="<｜tool▁calls▁end｜>",
        ),
    ),
    Dialect(
        name="lfm2",
        calls=CallSyntax(
            opening="<|tool_call_start|>[",
            arguments=replace(PYTHON, has_keywords=True),
            between=", ",
            closing="]<|tool_call_end|>",
        ),
        signs=("<|tool_call_start|>", "<|tool_list_start|>", "List of tools: ["),
    ),
    Dialect(
        name="phi4",
        calls=replace(
            LISTED_CALLS,
            opening="<|tool_call|>[",
            closing="]<|/tool_call|>",
            other_starts=('functools[{"name": "',),
        ),
        end_tokens=("<|end|>",),
        signs=("<|/tool|>",),
    ),
    Dialect(
        name="granite3",
        answer=Section("<response>", "</response>"),
        calls=replace(
            LISTED_CALLS, opening="<|tool_call|>[", other_starts=('<tool_call>[{"name": "',)
        ),
        signs=("<|tool_call|> followed by a JSON list",),
    ),
    # Taught in the system turn, whatever the template knows of tools.
    Dialect(name="generic", calls=HERMES_CALLS),
)
DIALECTS = {dialect.name: dialect for dialect in FAMILIES}
GENERIC = DIALECTS["generic"]
