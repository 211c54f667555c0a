"""A repository of the TensorFlow that $PYTHON, or else python3, imports."""

_BUILD = """
cc_library(
    name = "tensorflow",
    srcs = ["{library}"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
    linkopts = ["-pthread"],
    visibility = ["//visibility:public"],
)
"""

def _installed_tensorflow(ctx):
    python = ctx.getenv("PYTHON") or "python3"
    ctx.getenv("PATH")  # Activating another environment configures anew.
    script = ctx.path(Label("//bazel:describe_tensorflow.py"))
    ctx.watch(script)
    ctx.watch(ctx.workspace_root.get_child("tf_databuf/_native/flags.py"))

    done = ctx.execute([python, script], environment = {"PYTHONPATH": str(ctx.workspace_root)})
    if done.return_code != 0:
        fail("{} cannot import TensorFlow. Install it, or set PYTHON.\n{}".format(python, done.stderr))
    found = json.decode(done.stdout.splitlines()[-1])

    library = ctx.path(found["library"])
    ctx.watch(library)  # So does upgrading TensorFlow.
    ctx.symlink(library, library.basename)
    ctx.symlink(found["include"], "include")
    ctx.file("BUILD", _BUILD.format(library = library.basename))
    ctx.file("flags.bzl", "COPTS = {copts}\nLIBRARY_LINKOPTS = {linkopts}\n".format(**found))

installed_tensorflow = repository_rule(_installed_tensorflow, configure = True)
