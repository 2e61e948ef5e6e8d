"""PMML's elements as text, which takes far less time and memory than a tree of objects."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPES = {ord(character): f"&#{ord(character)};" for character in "\t\n\r"} | str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
)


def element(tag: str, /, *children: str, **attributes: Any) -> str:
    """The children are elements. An attribute of None is left out."""
    pairs = [f'{key}="{_escaped(value)}"' for key, value in attributes.items() if value is not None]
    start = " ".join([tag, *pairs])
    return "\n".join([f"<{start}>", *children, f"</{tag}>"]) if children else f"<{start}/>"


def text_element(tag: str, text: Any, /, **attributes: Any) -> str:
    return f"{element(tag, **attributes)[:-2]}>{_escaped(text)}</{tag}>"


def apply(function: str, *arguments: str | float) -> str:
    """Each argument is an element or a number."""
    parts = [x if isinstance(x, str) else constant(x) for x in arguments]
    return element("Apply", *parts, function=function)


def if_known(name: str, expression: str, *otherwise: str | float) -> str:
    """JPMML refuses to apply most functions to a missing value."""
    return apply("if", apply("isNotMissing", ref(name)), expression, *otherwise)


def sigmoid(x: str) -> str:
    """In a form that cannot overflow, which PMML takes as an error."""
    return apply("/", apply("+", 1, apply("tanh", apply("/", x, 2))), 2)


def constant(value: Any, data_type: str = "double") -> str:
    return text_element("Constant", value, dataType=data_type)


def ref(name: str) -> str:
    return element("FieldRef", field=name)


def derived_field(expression: str, name: str | None = None, data_type: str = "double") -> str:
    optype = "continuous" if data_type in ("float", "double") else "categorical"
    return element("DerivedField", expression, name=name, optype=optype, dataType=data_type)


def mining_schema(inputs: Iterable[str], target: str | None = None) -> str:
    targets = [] if target is None else [element("MiningField", name=target, usageType="target")]
    return element("MiningSchema", *targets, *(element("MiningField", name=x) for x in inputs))


def segmentation(method: str, models: Iterable[str]) -> str:
    segments = (element("Segment", "<True/>", x, id=at) for at, x in enumerate(models, 1))
    return element("Segmentation", *segments, multipleModelMethod=method)


def output_field(name: str, feature: str, *expression: str, **attributes: Any) -> str:
    attributes = {"optype": "continuous", "dataType": "double"} | attributes
    return element("OutputField", *expression, name=name, feature=feature, **attributes)


def up_to(edge: np.float32) -> float:
    """The last number that rounds to the edge.

    Some evaluators compare a float as the double that it came as. This limit suits both kinds.
    """
    with np.errstate(over="ignore"):
        above = float(np.nextafter(edge, np.float32(np.inf)))
    middle = (float(edge) + above) / 2
    if np.isinf(middle):
        return float(edge)
    # A fraction's text is not exact, and could be read as past the middle.
    is_safe = middle.is_integer() and abs(middle) < 2**53 and np.float32(middle) == edge
    return middle if is_safe else float(np.nextafter(middle, -np.inf))


def xml_text(text: str) -> str:
    """XML cannot hold most control characters, so a text that has one is percent-encoded."""
    if not NOT_IN_XML.search(text):
        return text
    return NOT_IN_XML.sub(lambda found: percent_code(found[0]), text.replace("%", "%25"))


def percent_code(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())


def _escaped(value: Any) -> str:
    return value.translate(_ESCAPES) if isinstance(value, str) else str(value)
