"""PyArrow opens `s3a://` in Hadoop's place, so Hadoop's settings have to reach it."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from ..capture.locations import is_s3a, split_options
from . import cluster

# Hadoop's names, and those of PyArrow's S3FileSystem.
_OPTIONS = {
    "endpoint": "endpoint_override",
    "endpoint.region": "region",
    "access.key": "access_key",
    "secret.key": "secret_key",
    "session.token": "session_token",
    "assumed.role.arn": "role_arn",
}


def with_s3a_settings(spark: cluster.Spark, uri: str) -> str:
    """The URI with the session's `fs.s3a.*` as options, which travel to the executors with it."""
    if not is_s3a(uri):
        return uri
    address, given = split_options(uri)
    bucket = urlsplit(address.partition("[")[0]).hostname

    def setting(name: str) -> str | None:
        return _get(spark, f"fs.s3a.bucket.{bucket}.{name}") or _get(spark, f"fs.s3a.{name}")

    options = {ours: value for name, ours in _OPTIONS.items() if (value := setting(name))}
    if (setting("connection.ssl.enabled") or "").lower() == "false":
        options["scheme"] = "http"
    if "AnonymousAWSCredentialsProvider" in (setting("aws.credentials.provider") or ""):
        options |= {} if "access_key" in options else {"anonymous": "true"}
    options |= parse_qsl(given)
    return f"{address}?{urlencode(options)}" if options else address


def _get(spark: cluster.Spark, key: str) -> str | None:
    value = cluster.setting(spark, key) or cluster.setting(spark, f"spark.hadoop.{key}")
    if not value and hasattr(spark, "_jsc"):  # core-site.xml, which Spark Connect does not show
        value = spark._jsc.hadoopConfiguration().getTrimmed(key)
    return value
