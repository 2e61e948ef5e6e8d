"""Real PMML evaluators. They run in a process of their own, which keeps Java apart from JAX."""

from functools import cache


@cache
def _schema():
    import jpype
    from jpmml_evaluator import _classpath

    jpype.startJVM("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", classpath=_classpath([]))
    schemas = jpype.JClass("javax.xml.validation.SchemaFactory").newDefaultInstance()
    return schemas.newSchema(jpype.JClass("org.dmg.pmml.PMML").class_.getResource("/pmml.xsd"))


def jpmml(document, rows):
    """Validates the document against PMML's schema, and scores the rows, which are dicts."""
    import jpype
    from jpmml_evaluator import make_evaluator

    try:
        validator = _schema().newValidator()
        stream = jpype.JClass("java.io.ByteArrayInputStream")(document)
        validator.validate(jpype.JClass("javax.xml.transform.stream.StreamSource")(stream))
        evaluator = make_evaluator(document)
        return [evaluator.evaluate(row, nan_as_missing=False) for row in rows]
    except Exception as error:  # Java's cannot be sent to another process
        raise ValueError(str(error)) from None


def pmml4s(document, rows):
    from pypmml import Model

    model = Model.fromString(document.decode())
    return [dict(model.predict(row)) for row in rows]
