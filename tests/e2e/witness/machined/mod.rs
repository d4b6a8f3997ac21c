//! The provider's client against the real `machined` and `apid` of 1.14, and the lab against what they answered.

mod interview;
mod subject;

use self::subject::Subject;
use super::facts;

const ANSWERS: &str = "machined.tsv";

#[test]
#[ignore = "make witness"]
fn the_table_of_answers_is_what_the_real_node_says() {
    facts::confirm(ANSWERS, &interview::conduct(Subject::of_guest()));
}

#[test]
fn a_node_of_the_lab_gives_the_same_answers() {
    facts::assert_matches(ANSWERS, &interview::conduct(Subject::in_lab()));
}
