from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from harness.core.markdown import code_span, escape, fenced, text_table

MARKUP = st.text("ab1 \n`*_[]()<>&|\\#+-=~.:!", min_size=1, max_size=12).filter(str.strip)


def parse(markdown):
    return MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)


def pieces(token):
    return [(child.type, child.content) for child in token.children]


@given(MARKUP)
@example("1. a")
@example("---")
@example("## a")
@example("a\\|b")
def test_escaped_text_stays_text_in_a_paragraph_and_in_a_cell(text):
    expected = [("text", " ".join(text.split()))]
    opening, paragraph, _ = parse(escape(text))
    assert (opening.type, pieces(paragraph)) == ("paragraph_open", expected)
    cells = [token for token in parse("\n".join(text_table([text], [[text]]))) if token.type == "inline"]
    assert [pieces(cell) for cell in cells] == [expected] * 2


@given(MARKUP)
@example("a\n\n```\n# b")
def test_nothing_gets_out_of_a_code_span_or_a_fence(text):
    _, paragraph, _ = parse(code_span(text))
    assert [(kind, content.split()) for kind, content in pieces(paragraph)] == [("code_inline", text.split())]
    (block,) = parse(fenced(text, "mlir"))
    assert (block.info, block.content) == ("mlir", text.rstrip() + "\n")
