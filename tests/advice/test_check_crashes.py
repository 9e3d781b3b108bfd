import resource


def test_checks_that_crash_bash_do_not_pass_and_say_why(project):
    def small_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))

    variables = "".join(f"    V{number}: x\n" for number in range(10_000))
    project.write("x.yaml", f"launch: {{script: train.py, preflight: [gone]}}\nenv:\n  vars:\n{variables}")
    said = project.cli("check", "x.yaml", code=2, preexec_fn=small_stack).stdout
    assert "killed bash" in said
    assert "`env.vars`" in said
