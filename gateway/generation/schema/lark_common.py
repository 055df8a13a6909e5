"""The terminals that a Lark grammar can import from `common`, as regular expressions."""

_INT = "[0-9]+"
_DECIMAL = rf"{_INT}\.[0-9]*|\.{_INT}"
_FLOAT = rf"({_INT}|{_DECIMAL})[eE][+-]?{_INT}|{_DECIMAL}"
_NUMBER = f"{_FLOAT}|{_INT}"

COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": _INT,
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "NUMBER": _NUMBER,
    "SIGNED_INT": f"[+-]?{_INT}",
    "SIGNED_FLOAT": f"[+-]?({_FLOAT})",
    "SIGNED_NUMBER": f"[+-]?({_NUMBER})",
    "ESCAPED_STRING": r'"([^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": "[a-zA-Z_][a-zA-Z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(\r?\n)+",
    "SH_COMMENT": "#.*",
    "CPP_COMMENT": "//.*",
    "SQL_COMMENT": "--.*",
    "C_COMMENT": r"/\*([^*]|\*+[^*/])*\*+/",
}
