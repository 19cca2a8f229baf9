use http::HeaderName;
use keylane_config::{Bridge, HashFunction, Scheme, Verify};
use keylane_model::RouteRule;

use super::*;

const BODY: &[u8] = br#"{"n":1}"#;
const SIGNED_AT: u64 = 1_700_000_000;
// From `openssl dgst -sha256 -hmac`.
const OF_BODY: &str = "d7cb46958f0ac9611ae9f03dcaa6373c926417a886e7c0b0a6e57a48c1830a54";
const SLACK: &str = "8c7bb071dfa034ed15e16575d5cde17b80a7121311060bb9876972c3cdf491f8";
const STRIPE: &str = "de95e29ef82c7124770702c57bccfa14c10a256429e205722f4e3a8cfdb667f3";
const STANDARD: &str = "LTi+i04e539yw357971B8D0JangVFzO75GS+qf5O63g=";
const STANDARD_SECRET: &str = "whsec_c2l4dGVlbiBieXRlIGtleQ==";

fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    let pair = |&(name, value): &(_, &str)| (HeaderName::from_static(name), value.parse().unwrap());
    pairs.iter().map(pair).collect()
}

/// A scheme, its secret, whether it signs a time, and a request that it accepts.
fn vectors() -> Vec<(Scheme, &'static str, bool, HeaderMap)> {
    let (time, wrong) = (&*SIGNED_AT.to_string(), "ab".repeat(32));
    let several = &*format!("v1a,AAAA v1,AAAA v1,{STANDARD}");
    let github = headers(&[("x-hub-signature-256", &format!("sha256={OF_BODY}"))]);
    let hmac = headers(&[("x-mac", &OF_BODY.to_uppercase())]);
    let slack = &*format!("v0={SLACK}");
    let slack = headers(&[("x-slack-request-timestamp", time), ("x-slack-signature", slack)]);
    let stripe = headers(&[("stripe-signature", &format!("t={time},v1={wrong},v1={STRIPE},v0=0"))]);
    let standard =
        [("webhook-id", "msg_1"), ("webhook-timestamp", time), ("webhook-signature", several)];
    let svix = [("svix-id", "msg_1"), ("svix-timestamp", time), ("svix-signature", several)];
    vec![
        (Scheme::Github, "new-secret", false, github),
        (
            Scheme::Hmac { header: "x-mac".into(), hash: HashFunction::Sha256 },
            "new-secret",
            false,
            hmac,
        ),
        (Scheme::Slack, "new-secret", true, slack),
        (Scheme::Stripe, "whsec_new", true, stripe),
        (Scheme::Standard, STANDARD_SECRET, true, headers(&standard)),
        (Scheme::Standard, STANDARD_SECRET, true, headers(&svix)),
    ]
}

fn verifier(scheme: &Scheme, secrets: &[&str]) -> Verifier {
    Verifier::new(scheme.clone(), secrets.iter().map(|&secret| secret.into()).collect()).unwrap()
}

#[test]
fn each_scheme_accepts_its_signature_and_nothing_near_it() {
    for (scheme, secret, timed, good) in vectors() {
        let rotating = verifier(&scheme, &["b2xk", secret]);
        assert_eq!(rotating.check(&good, BODY, SIGNED_AT), Ok(()), "{scheme:?}");
        assert!(rotating.check(&good, b"{\"n\":1}\n", SIGNED_AT).is_err(), "{scheme:?}");
        assert!(verifier(&scheme, &["b2xk"]).check(&good, BODY, SIGNED_AT).is_err(), "{scheme:?}");
        for name in good.keys() {
            let mut bad = good.clone();
            for value in ["", "1700000001", "sha256=", "t=1700000000,v1=", "v1,"] {
                bad.insert(name, value.parse().unwrap());
                assert!(rotating.check(&bad, BODY, SIGNED_AT).is_err(), "{name}: {value}");
            }
            bad.remove(name);
            assert!(rotating.check_head(&bad, SIGNED_AT).is_err(), "without {name}");
        }
        let accepts = |now| rotating.check(&good, BODY, now).is_ok();
        let around = [SIGNED_AT - 301, SIGNED_AT - 300, SIGNED_AT + 300, SIGNED_AT + 301];
        assert_eq!(around.map(accepts), [!timed, true, true, !timed], "{scheme:?}");
    }
}

#[test]
fn an_hmac_may_be_written_in_any_usual_way() {
    // From Python's `hmac`.
    const SHA1: &str = "6a8826aeacc1fb7b32fdefd9614e57d38a9729ce";
    const SHA512: &str = "77b3fa250a8062dbb3d00173c376bcdaafbf185f280d3fe8a13dc5b37d103211\
                          c5c553050ee7f26384419d20c2ecfbcadc5acbaa524506204179708a01a06127";
    let all = [
        (HashFunction::Sha1, SHA1),
        (HashFunction::Sha256, OF_BODY),
        (HashFunction::Sha512, SHA512),
    ];
    for (hash, hex) in all {
        let hmac = verifier(&Scheme::Hmac { header: "x-mac".into(), hash }, &["new-secret"]);
        let accepts =
            |value: &str, body| hmac.check(&headers(&[("x-mac", value)]), body, 0).is_ok();
        let base64 = BASE64.encode(hex::decode(hex).unwrap());
        let url_safe = base64.replace('+', "-").replace('/', "_").replace('=', "");
        for digest in [hex, &base64, &url_safe] {
            for form in ["#", "v1=#", "sha512=#", "v1,#", "v1=00,v1=#", "t=1; s=\"#\"", "HMAC #"] {
                let value = form.replace('#', digest);
                assert!(accepts(&value, BODY) && !accepts(&value, b"{}"), "{value}");
            }
            assert!(!accepts(&digest[..digest.len() - 4], BODY), "{digest}");
        }
        for (other, hex) in all {
            assert_eq!(accepts(hex, BODY), other == hash);
        }
        let two_lines = headers(&[("x-mac", "v1=00"), ("x-mac", hex)]);
        assert_eq!(hmac.check(&two_lines, BODY, 0), Ok(()));
    }
}

#[test]
fn stripes_old_scheme_proves_nothing() {
    let request = headers(&[("stripe-signature", &format!("t={SIGNED_AT},v0={STRIPE}"))]);
    assert!(verifier(&Scheme::Stripe, &["whsec_new"]).check(&request, BODY, SIGNED_AT).is_err());
}

#[test]
fn gitlab_shows_the_secret_itself() {
    let gitlab = verifier(&Scheme::Gitlab, &["old", "new"]);
    let accepts = |token| gitlab.check(&headers(&[("x-gitlab-token", token)]), BODY, 0).is_ok();
    assert_eq!(["old", "new", "ne", "newer", ""].map(accepts), [true, true, false, false, false]);
    assert!(gitlab.check(&HeaderMap::new(), BODY, 0).is_err());
}

fn secret(value: &str) -> Vec<Secret> {
    vec![Secret::Literal(value.into())]
}

fn config(token: Option<&str>, sources: &[(&str, Source)]) -> Config {
    let mut config = Config::default();
    config.ingest.tokens = token.map(secret).unwrap_or_default();
    for (name, source) in sources {
        let route = RouteRule { source: (*name).into(), ..RouteRule::default() };
        config.rules.routes.insert((*name).into(), route);
        config.sources.insert((*name).into(), source.clone());
    }
    config
}

fn with_token(token: &str) -> Source {
    Source { tokens: secret(token), ..Source::default() }
}

fn lets_in(access: &Access, source: &str, authorization: &str, in_url: &str) -> bool {
    let query = [("token".into(), in_url.into())];
    access.check_head(source, &headers(&[("authorization", authorization)]), &query).is_ok()
}

#[test]
fn a_token_opens_only_what_it_is_for() {
    let (access, _) = Access::load(&config(Some("all"), &[("own", with_token("a+b"))]), true, None);
    assert!(lets_in(&access, "other", "bearer all", ""));
    assert!(lets_in(&access, "other", &format!("Basic {}", BASE64.encode("anyone:all")), ""));
    assert!(!lets_in(&access, "other", &format!("Basic {}", BASE64.encode("all:")), ""));
    assert!(!lets_in(&access, "other", "Bearer a+b", "a+b"));
    assert!(!lets_in(&access, "other", "", "all"));
    assert!(lets_in(&access, "own", "", "a b") && lets_in(&access, "own", "Bearer a+b", ""));
    assert!(!lets_in(&access, "own", "Bearer all", "all"));
}

#[test]
fn beyond_loopback_every_source_needs_credentials() {
    let problems = |config: &Config| Access::load(config, false, None).1.join("");
    let cron = Bridge::Cron { schedule: "* * * * *".into(), timezone: "UTC".into() };
    let bridged = ("tick", Source { bridge: Some(cron), ..Source::default() });
    let (own, bare) = (("own", with_token("t")), ("bare", Source::default()));

    let mut unguarded = config(None, &[own.clone(), bare.clone()]);
    assert!(problems(&unguarded).contains("the source bare has no credentials"));
    unguarded.ingest.open = true;
    assert_eq!(problems(&unguarded), "");
    assert_eq!(problems(&config(Some("all"), &[bare])), "");

    let (access, problems) = Access::load(&config(None, &[own, bridged]), false, None);
    assert!(problems.is_empty());
    assert!(!lets_in(&access, "tick", "", "") && !lets_in(&access, "unknown", "", ""));
}

#[test]
fn a_secret_that_cannot_be_read_never_opens_a_source() {
    let (before, _) = Access::load(&config(None, &[("old", with_token("t"))]), true, None);
    let missing = vec![Secret::File("no such file".into())];
    let verify = Some(Verify { scheme: Scheme::Standard, secrets: secret("not base64!") });
    let sources = [
        ("old", Source { tokens: missing, ..Source::default() }),
        ("new", Source { verify, ..Source::default() }),
    ];
    let (access, problems) = Access::load(&config(None, &sources), true, Some(&before));
    let missing = Vec::from_iter(access.missing.iter().map(|it| (&*it.name, it.keeps_former)));
    assert_eq!((missing, problems.len()), (vec![("new", false), ("old", true)], 0));
    assert_eq!(access.check_body("new", &headers(&[]), b""), Err(Denial::MissingSecret));
    assert!(lets_in(&access, "old", "", "t"));
    assert!(!lets_in(&access, "old", "", "") && !lets_in(&access, "new", "Bearer ", ""));
}

#[test]
fn a_source_that_leaves_the_config_does_not_become_open() {
    let reload = |config: Config, former: &Access| Access::load(&config, true, Some(former)).0;
    let (before, _) = Access::load(&config(None, &[("own", with_token("t"))]), true, None);
    let gone = reload(config(None, &[]), &reload(config(None, &[]), &before));
    assert!(lets_in(&gone, "own", "", "t") && !lets_in(&gone, "own", "", ""));
    assert!(lets_in(&reload(config(None, &[("own", Source::default())]), &gone), "own", "", ""));
    assert!(!lets_in(&reload(config(Some("all"), &[]), &before), "own", "", "t"));
}

#[test]
fn only_a_page_from_this_very_address_is_not_foreign() {
    let foreign =
        |page, host, open| origin::is_foreign(&headers(&[("origin", page), ("host", host)]), open);
    assert!(!origin::is_foreign(&headers(&[("host", "hooks.example")]), false));
    assert!(!foreign("http://localhost:7070", "localhost:7070", false));
    assert!(!foreign("http://[::1]:7070", "[::1]:7070", false));
    assert!(foreign("http://localhost:3000", "localhost:7070", false));
    assert!(!foreign("eventgrid.azure.net", "hooks.example", false));
    assert!(foreign("null", "localhost:7070", false));
    assert!(foreign("https://site.example", "hooks.example", true));
    // A name that was pointed at us.
    assert!(foreign("http://site.example:7070", "site.example:7070", false));
    assert!(!foreign("https://hooks.example", "hooks.example", true));
}
