"""Draws docs/performance.svg from the first two tables of ratios in docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| (solo|crowd|cold|rag|edit|extract) \|.*\*\*([\d.]+)\*\*", re.MULTILINE)
SERIES = {"16 bits": "#1f7a63", "int8 against Q8_0": "#7fc9b4"}
LEFT, TOP, UNIT, PITCH = 80, 62, 78, 44


def main() -> None:
    ratios = ROW.findall((DOCS / "performance.md").read_text())[:12]
    bottom = TOP + 6 * PITCH
    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    parts.append('<text x="12" y="24" font-weight="600">inhouse ÷ ik_llama.cpp</text>')
    for number, (name, colour) in enumerate(SERIES.items()):
        x = LEFT + 90 * number
        parts.append(f'<rect x="{x}" y="36" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 17}" y="47">{name}</text>')
        for row, (workload, ratio) in enumerate(ratios[6 * number : 6 * number + 6]):
            y, width = TOP + row * PITCH + 17 * number, round(float(ratio) * UNIT)
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + width + 5}" y="{y + 12}">{ratio}×</text>')
            if number == 0:
                parts.append(
                    f'<text x="{LEFT - 8}" y="{y + 21}" text-anchor="end">{workload}</text>'
                )
    parts.append(
        f'<path d="M{LEFT + UNIT} {TOP - 5}V{bottom}" stroke="#222" stroke-dasharray="3"/>'
    )
    parts.append(f'<text x="{LEFT + UNIT}" y="{bottom + 14}" text-anchor="middle">the peer</text>')
    size = f'width="680" height="{bottom + 26}" font-family="sans-serif" font-size="13" fill="#222"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"]
    (DOCS / "performance.svg").write_text("\n".join(lines), "utf-8")


if __name__ == "__main__":
    main()
