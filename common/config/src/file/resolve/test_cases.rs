//! `[[tests]]`.

use keylane_model::{NO_ROUTE, Rules, text};

use super::resolver::{HEADER_HINT, NAME_HINT, Resolver, bad_header_name};
use crate::{
    file::{
        entry::{Entry, Location},
        keys::{ResultChoice, TestKeys},
        suggestions::suggest,
        types::Either,
    },
    test_case::{Expectation, TestBody, TestCase},
};

impl Resolver<'_> {
    pub(super) fn test_cases(&self, rules: &Rules) -> Vec<TestCase> {
        let tests = self.top.tests.items().iter();
        tests.filter_map(|test| self.test_case(test, test.value()?, rules)).collect()
    }

    fn test_case(&self, at: &Location, keys: &TestKeys, rules: &Rules) -> Option<TestCase> {
        let source = keys.source.text()?;
        if !text::is_name(source) {
            self.wrong_value(&keys.source, format!("{source:?} cannot name a source"), NAME_HINT);
        }
        for key in [&keys.key, &keys.id] {
            self.check_key_or_id(key, key.text());
        }
        let header = &at.spans.as_ref()?.name;
        let document = self.report.documents.of(header);
        Some(TestCase {
            headers: keys.headers.items().iter().filter_map(|it| self.test_header(it)).collect(),
            expect: self.expect(keys, source, rules),
            name: keys.name.text()?.into(),
            file: document.path.clone(),
            line: document.line_at(header.start).0,
            source: source.into(),
            body: match keys.body.value() {
                Some(Either::Left(text)) => TestBody::Text(text.clone()),
                Some(Either::Right(body)) => TestBody::File(self.path(&body.file)?),
                None => TestBody::Text(String::new()),
            },
            query: query(keys),
            key: keys.key.value().cloned(),
            id: keys.id.value().cloned(),
            subject: keys.subject.value().cloned(),
        })
    }

    fn test_header(&self, header: &Entry<String>) -> Option<(String, String)> {
        if let Some(message) = bad_header_name(&header.name) {
            self.wrong_key(header, message, HEADER_HINT);
        }
        Some((header.name.to_ascii_lowercase(), header.text()?.trim().into()))
    }

    fn expect(
        &self,
        keys: &TestKeys,
        source: &str,
        rules: &Rules,
    ) -> Vec<(String, Vec<Expectation>)> {
        let routes = match keys.expect.value() {
            Some(Either::Right(routes)) => routes,
            Some(Either::Left(result)) => {
                return vec![(NO_ROUTE.into(), vec![with_result(Expectation::new(), result)])];
            }
            None => return Vec::new(),
        };
        if routes.is_empty() {
            let hint = r#"name a route, as in expect = { deploy = "matched" }"#;
            self.wrong_value(&keys.expect, "the test expects nothing", hint);
        }
        // A test that is out of date must not keep the routes from running.
        for route in routes {
            let name = route.name.as_str();
            match rules.routes.get(name) {
                None => {
                    let names = rules.routes.keys().map(|name| &**name);
                    let hint = suggest(name, names, "`expect` takes the names of routes");
                    self.defect(route, format!("there is no route {name:?}"), hint);
                }
                Some(rule) if !rule.reads(source) => {
                    let message = format!("the route {name:?} does not read the source {source:?}");
                    self.defect(route, message, format!("it reads {:?}", rule.source));
                }
                Some(_) => {}
            }
        }
        let expectation = |event: &Either<ResultChoice, Expectation>| match event {
            Either::Left(result) => with_result(Expectation::new(), result),
            Either::Right(fields) => with_result(fields.clone(), ResultChoice::Matched),
        };
        let events = |route: &Entry<Vec<Entry<_>>>| {
            route.items().iter().filter_map(Entry::value).map(expectation).collect()
        };
        routes.iter().map(|route| (route.name.clone(), events(route))).collect()
    }
}

fn with_result(mut fields: Expectation, result: impl ToString) -> Expectation {
    fields.entry("result").or_insert(result.to_string().into());
    fields
}

fn query(keys: &TestKeys) -> Vec<(String, String)> {
    match keys.query.value() {
        Some(Either::Left(text)) => {
            let text = text.trim_start_matches('?');
            url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
        }
        Some(Either::Right(table)) => {
            let values = table.iter().flat_map(Entry::items);
            values.filter_map(|it| Some((it.name.clone(), it.text()?.into()))).collect()
        }
        None => Vec::new(),
    }
}
