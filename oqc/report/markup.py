"""A table of plain text, and its forms for the terminal, Markdown and LaTeX. Names stay text in each."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from tabulate import tabulate


class Strong(str):
    """Text that is set in bold."""


Cell = str | tuple[str, ...]  # one line or several


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    text_columns: int = 1  # that many are aligned left, the others right
    caption: str = ""  # in LaTeX, in place of the title
    kind: str = ""  # tells its label from those of the other tables in a file
    headings: Mapping[int, str] = field(default_factory=dict)  # by the row that each stands above

    def trimmed(self) -> Self:
        """Drop the empty columns."""
        kept = [i for i in range(len(self.header)) if any(row[i] for row in self.rows)]
        header, rows = [self.header[i] for i in kept], [[row[i] for i in kept] for row in self.rows]
        return replace(self, header=header, rows=rows, text_columns=sum(i < self.text_columns for i in kept))

    def _sides(self, left: str, right: str) -> list[str]:
        return [left if i < self.text_columns else right for i in range(len(self.header))]

    def _with_headings(self, lines: Sequence[str], as_line: Callable[[str], str]) -> list[str]:
        above = ([as_line(self.headings[i])] if i in self.headings else [] for i in range(len(lines)))
        return [each for heading, line in zip(above, lines, strict=True) for each in (*heading, line)]

    def text(self) -> str:
        header, *rows = ([_lines(cell, printable, "{}", "; ") for cell in row] for row in (self.header, *self.rows))
        sides = self._sides("left", "right")
        lines = tabulate(rows, header, colalign=sides, disable_numparse=True).split("\n") if rows else []
        body = lines[:2] + self._with_headings(lines[2:], lambda heading: f"{printable(heading)}:")
        return "\n".join([printable(self.title), *body, *(f"- {printable(note)}" for note in self.notes)]) + "\n"

    def markdown(self) -> str:
        """The title is left out, because each page sets its own heading."""
        grid = [[_lines(cell, markdown, "**{}**", "<br>") for cell in row] for row in (self.header, *self.rows)]
        grid.insert(1, self._sides("---", "---:"))
        lines, blanks = [f"| {' | '.join(row)} |\n" for row in grid], " |" * len(self.header)
        lines[2:] = self._with_headings(lines[2:], lambda heading: f"| *{markdown(heading)}*{blanks}\n")
        body = "".join(lines) if self.rows else ""
        notes = "".join(f"- {paragraph(note)}\n" for note in self.notes)
        return "\n".join(part for part in (body, notes) if part)

    def latex(self, label: str) -> str:
        """A float that needs booktabs and graphicx, shrunk to the line's width where it is wider."""
        sides = self._sides("l", "r")
        header, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in (self.header, *self.rows))
        span = rf"\addlinespace\multicolumn{{{len(sides)}}}{{l}}"
        rows = self._with_headings(rows, lambda heading: rf"{span}{{\emph{{{latex(heading)}}}}} \\")
        body = [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(sides)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
        ]
        lines = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{latex(self.caption or self.title)}}}"]
        lines += [rf"\label{{tab:{label}}}", r"\smallskip"]
        lines += body if self.rows else []
        lines += [r"\par\smallskip\raggedright\scriptsize", *(rf"{latex(note)}\par" for note in self.notes)]
        return "\n".join([*lines, r"\end{table}", ""])


def table_forms(name: str, tables: Sequence[Table]) -> dict[str, str]:
    """The files `name`.md and `name`.tex. The first table has the label tab:`name`."""
    labels = [name, *(f"{name}-{table.kind or number}" for number, table in enumerate(tables[1:], 2))]
    return {
        f"{name}.md": "\n".join(f"## {markdown(table.title)}\n\n{table.markdown()}" for table in tables),
        f"{name}.tex": "\n".join(table.latex(label) for table, label in zip(tables, labels, strict=True)),
    }


def latex_figure(name: str, caption: str) -> str:
    """A float for the file `name`.pdf."""
    lines = [r"\begin{figure}[htbp]", r"\centering", rf"\includegraphics[width=\linewidth]{{{name}.pdf}}"]
    return "\n".join([*lines, rf"\caption{{{latex(caption)}}}", rf"\label{{fig:{name}}}", r"\end{figure}", ""])


def _lines(cell: Cell, escape: Callable[[str], str], bold: str, separator: str) -> str:
    lines = (cell,) if isinstance(cell, str) else cell
    return separator.join(bold.format(escape(x)) if isinstance(x, Strong) else escape(x) for x in lines if x)


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


# An underscore inside a word, and a bracket that starts no link, are text as they are.
_MARKDOWN = re.compile(r"[\\`*<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])")


def markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def paragraph(text: str) -> str:
    """Escape Markdown at the start of a line, where more characters have a meaning."""
    return re.sub(r"^(\d+(?=[.)])|(?=[-+=\[]))", r"\1\\", markdown(text).lstrip())


def code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{printable(text)}`" if len(fence) == 1 else f"{fence} {printable(text)} {fence}"


_LATEX = {char: f"\\{char}" for char in "_&%$#{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",  # would be read as an option after \\ or a rule
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "→": r"$\rightarrow$",
    "√": r"$\surd$",
    "⊙": r"$\odot$",
    "∞": r"$\infty$",
    "′": "$'$",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "¾": r"$\frac{3}{4}$",
    "†": r"$\dagger$",
    "ß": r"\ss{}",
}
_GREEK = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi rho varsigma sigma
tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega epsilon phi"""
_LETTERS = "αβγδεζηθικλμνξοπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩϵϕ"
_LATEX |= {letter: f"$\\{name}$" for letter, name in zip(_LETTERS, _GREEK.split(), strict=True)}
_LATEX |= dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))  # these Greek capitals have no commands
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def latex(text: str) -> str:
    escaped = "".join(map(_latex_char, unicodedata.normalize("NFC", printable(text))))
    return re.sub("-(?=-)", "-{}", escaped)  # a command's --flag is no dash


def _latex_char(char: str) -> str:
    if char in _LATEX or char.isascii():
        return _LATEX.get(char, char)
    if (plain := unicodedata.normalize("NFKC", char)) != char:  # such as ², ₁ and the micro sign
        return f"{_SCRIPTS.get(unicodedata.decomposition(char).split()[0], '')}{{{latex(plain)}}}"
    base, *marks = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(char):04X})"  # pdflatex stops at a character that its fonts lack


def _latex_cell(cell: Cell) -> str:
    content = _lines(cell, latex, r"\textbf{{{}}}", r" \\ ")
    return content if isinstance(cell, str) else rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{content}\end{{tabular}}"
