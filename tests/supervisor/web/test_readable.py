import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.supervisor.web import readable as module
from pepe.supervisor.web.readable import readable

URL = "https://site.test/docs/page"


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<title>A &amp; B</title><H2> Two\n words </H2>text", "Title: A & B\n\n## Two words\n\ntext"),
        ("<p>one<p>t<b>w</b>o <i>three</i><br>four<div>five</div>", "one\n\ntwo three\nfour\nfive"),
        ("<ul><li>a<ol start=9><li><p>b<li>c</ol><li>d<br>e<li></li></ul>f", "- a\n  9. b\n  10. c\n- d\n  e\n\nf"),
        ('see <a title=">" href="../x?a=1&copy=2&amp;b"> it </a>.', "see [it](https://site.test/x?a=1&copy=2&b) ."),
        ("<base href=//cdn.test/a/><a href=b><img alt=Logo></a>", "[(image: Logo)](https://cdn.test/a/b)"),
        ("<a href=#top>a</a><a href=javascript:x()>b</a><a href=//[>c</a><a href=/empty></a>", "abc"),
        ("use <a href=/f><code>f()</code></a><code></code>", "use [`f()`](https://site.test/f)"),
        ("<pre><code class=language-py>if a &lt; b:\r\n  <b>go</b>\n</code></pre>", "```py\nif a < b:\n  go\n```"),
        ("<pre>```<br>x", "````\n```\nx\n````"),
        (
            "<table><tr><th><th>a|b<th>c<tr><td colspan=2><p>wide<p>cell<td>1<tr><td>x<td><td></table>end",
            "| | a\\|b | c |\n| --- | --- | --- |\n| wide cell | | 1 |\n| x | | |\n\nend",
        ),
        ("<table><tr><td><h1>Layout</h1><p>one<p>two</table>", "# Layout\n\none\n\ntwo"),
        ("a<script>'<p></scripty><!--'</SCRIPT ><style>p{}</style><!-- <p>x --><!--><?x?>b", "ab"),
        ("<nav>menu<nav>x</nav>y</nav><svg><title>t</title></svg><svg/><template><p>t</template>text", "text"),
        ("<div hidden>a<div>b</div>c</div><span style='DISPLAY: none'>d</span><input hidden>e", "e"),
        ("<div hidden role=tabpanel>tab</div><div hidden id=S:0>streamed</div>", "tab\nstreamed"),
        ("<body hidden><nav>never closed<main>text", "text"),
        ("1 < 2, 10<sup>6</sup>&nbsp;&#x1F600;&#xD800;", "1 < 2, 10^6 😀\ufffd"),
        ("&#" + "9" * 5000 + ";", "\ufffd"),
    ],
    ids=lambda value: ascii(value[:25]),
)
def test_structure_stays_and_the_rest_goes(page, text):
    assert readable(page, URL) == text


@pytest.mark.parametrize(
    "piece", ["<", "<a ", "<a b='", "<!--", "</", "<!", "&", "&#1", "<ul><li>x", "<td>", "<script>", "<a href=x><sup>"]
)
def test_endless_bad_markup_takes_no_quadratic_time_or_space(piece):
    assert len(readable(piece * 100_000, URL)) < 2_100_000


@pytest.mark.parametrize("limit", ["MARKUP_ITEMS", "TEXT_CHARACTERS"])
def test_a_page_past_a_limit_is_cut_and_says_so(monkeypatch, limit):
    monkeypatch.setattr(module, limit, 20)
    text = readable("<p>first" + "<p>more" * 100 + "<p>last", URL)
    assert text.startswith("first")
    assert text.endswith("the rest is left out.]")
    assert "last" not in text


SHOWN = ["p", "h1", "ul", "ol start=²", "li", "a href=/", "code", "pre", "table", "tr", "td colspan=0", "br", "sup"]
tags = st.builds("<{}{}>".format, st.sampled_from(["", "/"]), st.sampled_from(SHOWN))


@given(st.lists(tags | st.sampled_from(["Q", "Z"]), max_size=30))
def test_no_order_of_tags_loses_or_reorders_text(pieces):
    kept = [letter for letter in readable("".join(pieces), URL) if letter in "QZ"]
    assert kept == [piece for piece in pieces if piece in "QZ"]
