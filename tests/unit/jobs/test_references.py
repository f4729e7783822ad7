"""The objects that a job names outside its pod templates."""

import json

import pytest

from roadstead.api.parsing.documents import DocumentError, read_documents
from roadstead.jobs.paths import put
from roadstead.jobs.reading import read_items
from tests.support import kinds
from tests.support.bad_input import read

CONF = "spark.kubernetes"
CLAIM = f"{CONF}.executor.volumes.persistentVolumeClaim.data.options"


def needs(*manifests):
    found = read_items(read_documents(json.dumps(manifests).encode()))[-1].content.footprint.references
    return {" ".join(each) for each, required in found.items() if required} - {"ServiceAccount spark"}


def wants(manifest):
    return {each.name for each in read(manifest).footprint.wanted_references}


def from_secret(name, **more):
    return {"valueFrom": {"secretKeyRef": {"name": name, "key": "k", **more}}}


def env(name, **more):
    return {"env": [{"name": "A"} | from_secret(name, **more)]}


def secret_volume(name, secret):
    return {"name": name, "secret": {"secretName": secret}}


def test_a_train_job_needs_what_its_trainer_and_its_initializers_name():
    manifest = kinds.train("a", trainer=env("trainer"))
    manifest["spec"]["initializer"] = {
        "dataset": {"secretRef": {"name": "bucket"}} | env("perhaps", optional=True),
        "model": {"secretRef": {"name": "hub"}} | env("model"),
    }
    assert needs(kinds.runtime(), manifest) == {
        f"Secret {name}" for name in ("trainer", "bucket", "hub", "model")
    }


def test_a_train_jobs_patch_adds_to_what_its_runtime_needs():
    own = kinds.template("node", volumes=[secret_volume("one", "kept"), secret_volume("two", "replaced")])
    runtime = kinds.runtime("torch", kinds.replicated("node", pods=own, labels=kinds.step("trainer")))
    pod = {"volumes": [secret_volume("two", "patched")], "containers": [{"name": "node"} | env("env")]}
    jobs = [put({"name": "node"}, ("template", "spec", "template", "spec"), pod)]
    patch = put({"manager": "me"}, ("trainingRuntimeSpec", "template", "spec", "replicatedJobs"), jobs)
    manifest = put(kinds.train("a"), ("spec", "runtimePatches"), [patch])
    assert needs(runtime, manifest) == {"Secret kept", "Secret patched", "Secret env"}


@pytest.mark.parametrize(
    ("cluster", "needed"),
    [
        ({"gcsFaultToleranceOptions": {"redisPassword": from_secret("x")}}, {"Secret x"}),
        ({"gcsFaultToleranceOptions": {"redisUsername": from_secret("x")}}, {"Secret x"}),
        ({"gcsFaultToleranceOptions": {"storage": {"claimName": "x"}}}, {"PersistentVolumeClaim x"}),
        ({"authOptions": {"mode": "token", "secretName": "x"}}, {"Secret x"}),
        ({"authOptions": {"mode": "disabled", "secretName": "x"}}, set()),
        ({"historyServerOptions": {"collectorOptions": env("x")}}, {"Secret x"}),
        ({"autoscalerOptions": env("x"), "enableInTreeAutoscaling": True}, {"Secret x"}),
        ({"autoscalerOptions": env("x")}, set()),
    ],
)
def test_a_ray_job_needs_what_its_cluster_names(cluster, needed):
    assert needs(kinds.ray("a", {"maxReplicas": 1}, cluster)) == needed


@pytest.mark.parametrize(
    ("conf", "needed"),
    [
        ({f"{CONF}.driver.secretKeyRef.TOKEN": "x:key"}, {"Secret x"}),
        ({f"{CONF}.executor.secrets.x.y": "/mnt"}, {"Secret x.y"}),
        ({f"{CONF}.authenticate.executor.serviceAccountName": "x"}, {"ServiceAccount x"}),
        ({f"{CONF}.hadoop.configMapName": "x"}, {"ConfigMap x"}),
        ({f"{CONF}.kerberos.krb5.configMapName": "x"}, {"ConfigMap x"}),
        ({f"{CONF}.kerberos.tokenSecret.name": "x"}, {"Secret x"}),
        ({f"{CLAIM}.claimName": "x"}, {"PersistentVolumeClaim x"}),
        ({f"{CLAIM}.claimName": "x", f"{CLAIM}.storageClass": "fast", f"{CLAIM}.sizeLimit": "1Gi"}, set()),
        ({f"{CLAIM}.claimName": "OnDemand"}, set()),
        ({f"{CLAIM}.claimName": "x-SPARK_EXECUTOR_ID"}, set()),
    ],
)
def test_a_spark_application_needs_what_its_conf_names(conf, needed):
    assert needs(kinds.spark(conf=conf)) == needed


def test_sparks_typed_fields_override_its_conf_and_add_to_its_template():
    conf = {f"{CONF}.driver.secretKeyRef.A": "old:k", f"{CONF}.authenticate.driver.serviceAccountName": "old"}
    driver = {
        "envSecretKeyRefs": {"A": {"name": "typed", "key": "k"}},
        "serviceAccount": "spark",
        "template": kinds.template(imagePullSecrets=[{"name": "template"}]),
    }
    manifest = kinds.spark(conf=conf, driver=driver, spec={"imagePullSecrets": ["pull"]})
    assert needs(manifest) == {"Secret typed"}
    assert wants(manifest) == {"template", "pull"}


def test_a_pull_secret_is_wanted_and_not_needed_unless_it_is_mounted_too():
    pull = {"imagePullSecrets": [{"name": "pull"}, {"name": "both"}], "volumes": [secret_volume("v", "both")]}
    assert (needs(kinds.pod("a", pull)), wants(kinds.pod("a", pull))) == ({"Secret both"}, {"pull"})
    spark = kinds.spark(conf={f"{CONF}.container.image.pullSecrets": "x, y"})
    assert (needs(spark), wants(spark)) == (set(), {"x", "y"})


def mounting(*sources, name="main", **pod):
    return kinds.template(name, volumes=[{"name": f"v{n}"} | each for n, each in enumerate(sources)], **pod)


def test_what_its_own_controller_makes_is_not_needed():
    def config(name):
        return {"configMap": {"name": name}}

    def claim(name):
        return {"persistentVolumeClaim": {"claimName": name}}

    pods = mounting(config("a-config"), {"secret": {"secretName": "a-ssh"}}, config("other"))
    assert needs(put(kinds.mpi("a"), ("spec", "mpiReplicaSpecs", "Worker", "template"), pods)) == {
        "ConfigMap other"
    }
    assert "ConfigMap a-config" in needs(
        put(kinds.mpi("b"), ("spec", "mpiReplicaSpecs", "Worker", "template"), pods)
    )

    node = kinds.replicated("node", pods=mounting(config("a-mpi-hostfile"), name="node"))
    assert not needs(kinds.runtime("torch", node), kinds.train("a"))

    jobset = kinds.jobset("a", kinds.replicated("r", pods=mounting(claim("data-a"))))
    assert not needs(
        put(jobset, ("spec", "volumeClaimPolicies"), [{"templates": [{"metadata": {"name": "data"}}]}])
    )

    claims = {"volumeClaimTemplates": [{"metadata": {"name": "v0"}}]}
    pods = mounting(claim("replaced"), claim("kept"), restartPolicy="Always")
    assert needs(kinds.stateful_set("a", pods=pods, spec=claims)) == {"PersistentVolumeClaim kept"}

    group = {"template": mounting({"secret": {"secretName": "a"}})}
    assert not needs(kinds.ray_cluster("a", group, {"authOptions": {"mode": "token"}}))

    driver, monitoring = {"configMaps": [{"name": "app-prom-conf"}]}, {"prometheus": {"port": 8090}}
    assert not needs(kinds.spark(driver=driver, spec={"monitoring": monitoring}))


def test_a_local_directory_that_spark_claims_on_demand_is_not_needed():
    name = "spark-local-dir-1"
    spec = {"volumes": [{"name": name, "persistentVolumeClaim": {"claimName": "OnDemand"}}]}
    assert not needs(kinds.spark(executor={"volumeMounts": [{"name": name, "mountPath": "/a"}]}, spec=spec))


def test_a_volume_drivers_secret_is_needed():
    volumes = [{"name": "a", "azureFile": {"secretName": "x", "shareName": "s"}}]
    assert needs(kinds.pod("a", {"volumes": volumes})) == {"Secret x"}


def test_a_name_that_no_object_can_have_is_refused_by_its_field():
    with pytest.raises(DocumentError, match=r"spec\.sparkConf\[spark\.kubernetes\.driver\.secretKeyRef\.A\]"):
        needs(kinds.spark(conf={f"{CONF}.driver.secretKeyRef.A": "../x:key"}))
