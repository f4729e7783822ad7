"""Reading files: ordinary ones work, and bad ones name the document and the field."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from roadstead.api.parsing.documents import DocumentError, read_documents
from tests.support.bad_input import ALIAS_BOMB

A, B = {"kind": "A", "spec": {"x": 1}}, {"kind": "B"}
A_YAML, B_YAML = "kind: A\nspec:\n  x: 1\n", "kind: B\n"


def read(text):
    return [
        each.manifest for each in read_documents(text if isinstance(text, bytes) else text.encode(), "f.yaml")
    ]


@pytest.mark.parametrize(
    "text",
    {
        "plain": f"{A_YAML}---\n{B_YAML}",
        "crlf": f"{A_YAML}---\n{B_YAML}".replace("\n", "\r\n"),
        "bom": f"\ufeff{A_YAML}---\n{B_YAML}",
        "joined files with a bom each": f"\ufeff{A_YAML}---\n\ufeff{B_YAML}",
        "utf-16": f"{A_YAML}---\n{B_YAML}".encode("utf-16"),
        "utf-16, big-endian": f"\ufeff{A_YAML}---\n{B_YAML}".encode("utf-16-be"),
        "utf-16 json lines": f"{json.dumps(A)}\r\n{json.dumps(B)}\r\n".encode("utf-16"),
        "empty documents and comments": f"# a\n---\n---\n{A_YAML}--- # b\n# c\n---\n{B_YAML}...\n---\n",
        "json joined by dashes": f"{json.dumps(A)}\n---\n{json.dumps(B)}\n",
        "json with tabs": f"---\n{json.dumps(A, indent=chr(9))}\r\n---\r\n{json.dumps(B)}",
        "json lines": f"{json.dumps(A)}\n{json.dumps(B)}\n",
        "json array": json.dumps([A, B]),
        "json and then yaml": f"{json.dumps(A)}\n---\n{B_YAML}",
        "flow yaml": "{kind: A, spec: {x: 1}}\n---\n{kind: B}",
        "list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [A, B]}),
    }.items(),
    ids=lambda case: case[0],
)
def test_ordinary_files(text):
    assert read(text[1]) == [A, B]


def test_the_items_of_a_typed_list_get_their_type():
    assert read('{"apiVersion": "batch/v1", "kind": "JobList", "items": [{}]}') == [
        {"apiVersion": "batch/v1", "kind": "Job"}
    ]


def test_json_with_escaped_emoji_may_stand_among_comments_and_yaml():
    assert read(f"# note\n{json.dumps({'a': '🚢'})}\n---\n{B_YAML}") == [{"a": "🚢"}, B]


def test_anchors_and_merges():
    text = "x: &x {a: 1, b: 2}\nz: &z {b: 5, c: 6}\ncopy: *x\nmerged: {a: 0, <<: [*x, *z]}"
    (document,) = read(text)
    assert document["copy"] == {"a": 1, "b": 2}
    assert document["merged"] == {"a": 0, "b": 2, "c": 6}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2024-01-02", "2024-01-02"),
        ("2024-01-02T03:04:05Z", "2024-01-02T03:04:05Z"),
        ("1:30", "1:30"),
        ("1e3", "1e3"),
        ("y", "y"),
        (".inf", ".inf"),
        ("'true'", "true"),
        ("!!str 5", "5"),
        ("no", False),
        ("0644", 420),
        ("09", 9),
        ("0x1F", 31),
        ("0.1", 0.1),
        ("5.0", 5),
        ("~", None),
    ],
)
def test_scalars(text, value):
    (document,) = read(f"on: {text}")
    assert document == {"on": value} and type(document["on"]) is type(value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{B_YAML}---\nspec: [1, 2\nkind: A", "document 2: not valid YAML or JSON"),
        (
            '{"kind": "B"}\n{"kind": "A" "x": 1}',
            "document 2: not valid JSON: Expecting ',' delimiter (line 2",
        ),
        ("a: 1\n" * 10_002, "a: duplicate key (line 10002), and the document has more than 10000"),
        (ALIAS_BOMB, "aliases expand to more than 8 MiB"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: " + "[" * 100_000, "nested more than 100 levels"),
        ("[" * 100_000, "nested more than 100 levels"),
        ('{"a":' * 101 + "1" + "}" * 101, "nested more than 100 levels"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "nested more than 100 levels"),
        ("a: !!python/object:os.system ls", "a: the YAML tag"),
        ("name: {{ .Values.name }}", "name: a key must be text"),
        ("just some words", "expected a manifest"),
        ("kind: List\nitems: [5]", "document 1, item 1: expected a manifest"),
        ('{"a": [9223372036854775808]}', "a[0]: a number has too many digits"),
        ('{"kind": "B"}\n---\nkind: A\n\tx: 1', "document 2: not valid YAML or JSON: found a tab character"),
        ("```yaml", "near '```yaml'"),
        ('{"a": NaN}', "a: not a finite number"),
        ('{"a": "\\ud800"}', "a: holds half of"),
        ('{"a": ' + "1" * 5000 + "}", "too many digits"),
        (b"a: 1\nb: caf\xe9", "not UTF-8 text (line 2)"),
        (b"\xef\xbb\xbfa: 1\n\xe9: 2", "not UTF-8 text (line 2)"),
        ("a: \x00", "not valid YAML or JSON"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bad_files(text, said):
    with pytest.raises(DocumentError, match=r"^f\.yaml, document") as caught:
        read(text)
    assert said in str(caught.value)


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [*"{}[]:,-&*!|>?#%'\"\\ \n\ta1.", "<<", "---", "kind", "List", "items", ": ", "0_", "0x"]
        )
    )
)
def test_any_text_is_read_as_json_values_or_refused(pieces):
    try:
        manifests = read("".join(pieces))
    except DocumentError:
        return
    assert json.loads(json.dumps(manifests, allow_nan=False)) == manifests
