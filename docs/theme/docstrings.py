"""A Griffe extension that lets the site show a docstring's ``Example:`` section as code."""

import re
from typing import Any

import griffe


class DoctestExamples(griffe.Extension):
    """Griffe reads doctests only under ``Examples:``, and would render ``>>>`` as a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
