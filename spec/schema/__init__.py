"""From a Construct schema to the model that every back end reads. It knows no protocol.

`lowering` turns constructs into the types of `model`, `checks` refuses what no back end could
reproduce, `framing` works out how a stream is cut, and `analysis` answers questions about a model.
"""


class SchemaError(TypeError):
    """The schema holds something that the back ends could not reproduce."""
