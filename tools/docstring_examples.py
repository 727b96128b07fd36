"""A Griffe extension, named in mkdocs.yml, that shows the docstrings' `>>>` examples as code.

Markdown would otherwise read `>>>` as three nested quotations.
"""

import re

import griffe

# From a prompt to the next blank line, which is also where doctest ends an example.
EXAMPLE = re.compile(r"^( *)>>> .*(?:\n.+)*", re.MULTILINE)
DOCTEST_FLAG = re.compile(r" *# doctest:.*")


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            text = DOCTEST_FLAG.sub("", obj.docstring.value)
            obj.docstring.value = EXAMPLE.sub(r"\1```pycon\n\g<0>\n\1```", text)
