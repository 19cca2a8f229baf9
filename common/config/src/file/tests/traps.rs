//! What is valid but surely a mistake, and what no service could start with.

use super::parse;

fn assert_warned(words: &str, before: &str, warned: &[&str], sound: &[&str]) {
    for (cases, expected) in [(warned, 1), (sound, 0)] {
        for case in cases {
            let warnings = parse(&format!("{before}{case}")).warnings;
            let found = warnings.iter().filter(|warning| warning.message.contains(words));
            assert_eq!(found.count(), expected, "{case}: {warnings:?}");
        }
    }
}

#[test]
fn a_template_that_stays_literal_is_warned_of() {
    let warned = [
        "shell = 'echo {{ body.x }}'",
        "shell = 'echo ${#HOME} {{.ID}} {{key|upper}}'",
        "shell = '{% if body.x %}a{% endif %}'",
        "shell = 'x'\ndir = 'apps/{{ body.x }}'",
        "worker = ['x']\ndir = '{{ slot }}'",
        "shell = 'x'\nenv.T.file = '/run/{{ tenant }}'",
        "handler = '{{ body.kind }}'",
        "shell = 'x'\n[sources.a]\ntoken = '{{ env.TOKEN }}'",
        "shell = 'x'\n[sources.a]\nsubject = 'orders.{{key}}'",
        "shell = 'x'\n[groups.g]\nmax = 1\nstart.shell = 'run {{ index }}'\nstop.shell = 'x'",
        "shell = 'x'\n[groups.g]\nhosts = ['db{{ index }}']\nstart.shell = 'x'\nstop.shell = 'x'",
    ];
    let sound = [
        "shell = 'docker ps --format {{.ID}}'",
        "shell = 'docker inspect -f \"{{ index .Config }} {{ json . }}\"'",
        "shell = 'ansible all -a \"echo {{ item }} {{ inventory_hostname }}\"'",
        "shell = 'echo $A'\nenv.A = '{{ body.x }}'",
    ];
    assert_warned("is not a template here", "[routes.a]\n", &warned, &sound);
}

#[test]
fn a_sender_s_text_in_code_is_warned_of() {
    let warned = [
        "['sh', '-c', 'echo {{ body.x }}']",
        "['/bin/bash', '-lc', 'echo {{ key }}']",
        "['bash', '-euo', 'pipefail', '-c', '--', 'echo {{ headers.a }}']",
        "['bash', '-c', '-e', '{{ body.x | int }} {{ query.a }}']",
        "['env', 'A=b', 'sh', '-c', '{{ body }}']",
        "['env', '-S', 'echo {{ body }}']",
        "['sudo', '-u', 'app', 'docker', 'exec', 'web', 'sh', '-c', '{{ body }}']",
        "['python3.12', '-W', 'ignore', '-uc', 'print({{ body.x }})']",
        "['python', '-cprint({{ body.x }})']",
        "['perl', '-e', '1;', '-ne', '{{ body.x }}']",
        "['node', '--eval={{ body.x }}']",
        "['su', 'app', '-c', '{{ body.x }}']",
        "['psql', 'shop', '-c', 'select {{ body.x }}']",
        "['awk', '-F', ',', '/{{ body.x }}/']",
        "['ssh', '-p', '22', 'host', 'deploy', '{{ body.x }}']",
    ];
    let sound = [
        "['sh', '-c', 'echo \"$1\"', 'sh', '{{ body.x }}']",
        "['sh', 'run.sh', '-c', '{{ body.x }}']",
        "['sh', '-c', 'sleep {{ body.n | default(1) | int }} {{ slot }} {{ source }}']",
        "['python3', 'run.py', '-c', '{{ body.x }}']",
        "['python3', '-m', 'tool', '-c', '{{ body.x }}']",
        "['python3', '-c', 'import sys', '{{ body.x }}']",
        "['grep', '-c', '{{ body.x }}']",
        "['awk', '-v', 'x={{ body.x }}', '{ print x }']",
        "['ssh', '{{ body.host }}', 'uptime']",
    ];
    assert_warned("becomes code", "[routes.a]\nexec = ", &warned, &sound);
}

#[test]
fn a_source_that_is_nearly_a_configured_one_is_warned_of() {
    let configured = "sources = { github = {}, payments = {}, app-eu = {}, shop1 = {}, ci = {} }\n\
                      [routes]\nread = { source = ['github', 'ci'], shell = 'x' }\n";
    let warned = [
        "a = { source = 'githb', shell = 'x' }",
        "a = { source = ['ci', 'GitHub'], shell = 'x' }",
        "a = { source = 'app_eu', shell = 'x' }",
        "a = { source = 'git-hub', shell = 'x' }",
        "a = { source = 'paymnt', shell = 'x' }",
        "payment.shell = 'x'",
    ];
    let sound = [
        "gitlab.shell = 'x'",
        "app-us.shell = 'x'",
        "shop2.shell = 'x'",
        "cd.shell = 'x'",
        "payment = { source = 'payments', shell = 'x' }",
        "payment.shell = 'x'\na = { shell = 'x', on_done = 'payment' }",
    ];
    assert_warned("is nearly", configured, &warned, &sound);
}

#[test]
fn a_backlog_that_bounds_nothing_is_warned_of() {
    let warned =
        ["backlog = 5\non_failure = 'block'", "on_failure = 'block'\n[defaults]\nbacklog = 5"];
    let sound = ["backlog = 5", "on_failure = 'block'"];
    assert_warned("does not bound", "[routes.a]\nshell = 'x'\n", &warned, &sound);
}

#[test]
fn a_written_secret_that_cannot_be_used_is_a_defect() {
    for (text, words) in [
        ("routes.a.http = { url = 'http://a', sign = '{{ body.hunter2 }}' }", "not a template"),
        ("routes.a.http = { url = 'http://a', sign = ['a2V5', 'hunter2!'] }", "not base64"),
        ("sources.a.verify = { scheme = 'standard', secret = 'hunter2!' }", "not base64"),
        ("nats.nkey = 'hunter2'", "not an nkey seed"),
    ] {
        let [defect] = &parse(text).defects[..] else { panic!("{text}") };
        let shown = defect.in_full();
        assert!(shown.contains(words) && !shown.contains("hunter2"), "{shown}");
    }
    let sound = format!(
        "nats.nkey = 'SU{}'\nroutes.a.http = {{ url = 'http://a', sign = 'whsec_a2V5' }}",
        "A7".repeat(28)
    );
    assert!(parse(&sound).defects.is_empty());
}
