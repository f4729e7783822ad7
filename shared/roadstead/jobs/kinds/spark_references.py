"""Where a SparkApplication names the objects that its pods need: in typed fields and in its sparkConf."""

import re
from collections.abc import Iterator
from typing import Any

from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quoting import escaped
from roadstead.jobs.paths import dig
from roadstead.jobs.references import IN_VOLUME, Mention, ReferenceKind, made, mentions_in, pull_secret

_PULL_SECRETS = "spark.kubernetes.container.image.pullSecrets"
_WHOLE_VALUES: dict[str, ReferenceKind] = {
    "spark.kubernetes.hadoop.configMapName": "ConfigMap",
    "spark.kubernetes.kerberos.krb5.configMapName": "ConfigMap",
    "spark.kubernetes.kerberos.tokenSecret.name": "Secret",
}
_CLAIM = re.compile(r"volumes\.persistentVolumeClaim\.[^.]*\.options\.claimName")
# Spark replaces these in a claim's name.
_PLACEHOLDER = re.compile("OnDemand|SPARK_EXECUTOR_ID")


class _Named(Partial, frozen=True):
    name: str


class _Role(Partial, frozen=True):
    service_account: str = ""
    secrets: tuple[_Named, ...] = ()
    config_maps: tuple[_Named, ...] = ()
    volume_mounts: tuple[_Named, ...] = ()
    env_secret_key_refs: dict[str, _Named] = {}


class _NamingSpec(Partial, frozen=True):
    driver: _Role = _Role()
    executor: _Role = _Role()
    spark_conf: dict[str, str] = {}
    volumes: tuple[dict[str, Any], ...] = ()
    image_pull_secrets: tuple[str, ...] = ()
    spark_config_map: str = ""
    hadoop_config_map: str = ""


def spark_mentions(job: Manifest) -> Iterator[Mention]:
    spec = convert(job["spec"], _NamingSpec, "spec")
    yield Mention("ConfigMap", spec.spark_config_map, "spec.sparkConfigMap")
    yield Mention("ConfigMap", spec.hadoop_config_map, "spec.hadoopConfigMap")
    if _PULL_SECRETS in spec.spark_conf:  # Here the operator lets sparkConf override the typed field.
        names = spec.spark_conf[_PULL_SECRETS].split(",")
        yield from (pull_secret(_in_conf("Secret", name, _PULL_SECRETS)) for name in names)
    else:
        field = "spec.imagePullSecrets"
        yield from (pull_secret(Mention("Secret", name, field)) for name in spec.image_pull_secrets)
    if dig(job, ("spec", "monitoring", "prometheus")):
        yield made("ConfigMap", f"{job['metadata'].get('name')}-prom-conf")
    yield from (_in_conf(kind, spec.spark_conf.get(key, ""), key) for key, kind in _WHOLE_VALUES.items())
    for name, role in (("driver", spec.driver), ("executor", spec.executor)):
        for each in (*_typed(name, role, spec), *_configured(name, role, spec.spark_conf)):
            if not (each.kind == "PersistentVolumeClaim" and _PLACEHOLDER.search(str(each.name))):
                yield each


def _typed(name: str, role: _Role, spec: _NamingSpec) -> Iterator[Mention]:
    field = f"spec.{name}"
    yield from (Mention("Secret", each.name, f"{field}.secrets[].name") for each in role.secrets)
    yield from (Mention("ConfigMap", each.name, f"{field}.configMaps[].name") for each in role.config_maps)
    for variable, secret in role.env_secret_key_refs.items():
        yield Mention("Secret", secret.name, f"{field}.envSecretKeyRefs[{escaped(variable)}].name")
    mounted = {each.name for each in role.volume_mounts}
    for index, volume in enumerate(spec.volumes):
        if str(volume.get("name")) in mounted:
            yield from mentions_in(volume, IN_VOLUME, f"spec.volumes[{index}]")


def _configured(name: str, role: _Role, conf: dict[str, str]) -> Iterator[Mention]:
    account, prefix = f"spark.kubernetes.authenticate.{name}.serviceAccountName", f"spark.kubernetes.{name}."
    if not role.service_account:
        yield _in_conf("ServiceAccount", conf.get(account, ""), account)
    for key in (each for each in conf if each.startswith(prefix)):
        group, _, rest = key.removeprefix(prefix).partition(".")
        if group == "secrets":
            yield _in_conf("Secret", rest, key)
        elif group == "secretKeyRef" and rest not in role.env_secret_key_refs:
            yield _in_conf("Secret", conf[key].partition(":")[0], key)
        elif _CLAIM.fullmatch(key, len(prefix)):
            options = key.removesuffix("claimName")
            if not (f"{options}storageClass" in conf and f"{options}sizeLimit" in conf):  # Or Spark makes it.
                yield _in_conf("PersistentVolumeClaim", conf[key], key)


def _in_conf(kind: ReferenceKind, name: str, key: str) -> Mention:
    return Mention(kind, name.strip(), f"spec.sparkConf[{escaped(key)}]")
