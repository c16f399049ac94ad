//! The checkers of transactions and of copying.

use loglane_checkers::{Action, Edn, Input, Kind, Record};

use super::{Story, THREE, story, three};

/// The partition beside the story's own.
const OTHER: usize = 1;

impl Story {
    fn with_other_partition(mut self) -> Self {
        self.0.add_partition("u", 0);
        self
    }

    /// Moves the last send or scan there.
    fn elsewhere(self) -> Self {
        self.amend(|op| match &mut op.action {
            Action::Send { key, .. } | Action::Scan { key, .. } => *key = OTHER,
            other => panic!("{other:?}"),
        })
    }

    fn within(self, id: u64) -> Self {
        self.amend(|op| match &mut op.action {
            Action::Send { transaction, .. } => *transaction = Some(id),
            other => panic!("{other:?}"),
        })
    }

    fn init(self, name: &str) -> Self {
        self.op(Action::InitTransactions { name: name.into() })
    }

    fn end(self, transaction: u64) -> Self {
        self.op(Action::CommitTransaction { transaction, input: None })
    }

    fn abort(self, transaction: u64) -> Self {
        self.op(Action::AbortTransaction { transaction })
    }

    /// Two ops: sends one record to the other partition, and commits it as the copy of these offsets.
    fn copy(self, transaction: u64, offsets: &[i64]) -> Self {
        let input = Input { group: "g".into(), records: offsets.iter().map(|&offset| (0, offset)).collect() };
        let sent = self.send(transaction as i64, 100 + transaction).elsewhere().within(transaction);
        sent.op(Action::CommitTransaction { transaction, input: Some(input) })
    }

    /// Scans the other partition, which holds the copies of these transactions.
    fn copies(self, transactions: &[u64]) -> Self {
        let records: Vec<Record> = transactions.iter().map(|&id| (id as i64, 100 + id)).collect();
        self.scan(1, &records).elsewhere()
    }

    fn progress(self, offset: i64, is_stable: bool) -> Self {
        self.op(Action::Progress { group: "g".into(), key: 0, offset: Some(offset), is_stable })
    }

    fn scan_both(self, first: &[Record], other: &[Record]) -> Self {
        self.scan(1, first).scan(1, other).elsewhere()
    }
}

const FIRST: [Record; 1] = [(0, 10)];
const SECOND: [Record; 1] = [(0, 11)];

/// Transaction 7 has written `FIRST` to one partition and `SECOND` to the other.
fn open() -> Story {
    story().with_other_partition().send(0, 10).within(7).send(0, 11).within(7).elsewhere()
}

#[test]
fn an_aborted_transaction_is_never_read() {
    open().abort(7).scan_both(&[], &[]).is_clean();
    open().abort(7).poll(&FIRST).scan_both(&[], &[]).shows(Kind::AbortedRead, &[0, 3]);
    open().scan_both(&FIRST, &SECOND).shows(Kind::AbortedRead, &[0, 2]);
    open().end(7).refused().scan_both(&[], &SECOND).shows(Kind::AbortedRead, &[1, 2, 4]);
}

#[test]
fn an_open_transaction_is_not_read_yet() {
    let read_from = |start| open().poll(&FIRST).during(start, start + 1).end(7).during(3, 9);
    read_from(4).scan_both(&FIRST, &SECOND).is_clean();
    read_from(1).scan_both(&FIRST, &SECOND).shows(Kind::AbortedRead, &[0, 2, 3]);
}

#[test]
fn a_committed_transaction_lasts_whole() {
    open().end(7).scan_both(&FIRST, &SECOND).is_clean();
    open().end(7).scan_both(&FIRST, &[]).shows(Kind::TornTransaction, &[1, 2, 4]);
    open().end(7).scan_both(&[], &[]).shows(Kind::LostTransaction, &[0, 2, 3]);
}

#[test]
fn a_transaction_of_unknown_outcome_is_all_or_nothing() {
    let unknown = || open().end(7).timed_out();
    unknown().scan_both(&FIRST, &SECOND).is_clean();
    unknown().scan_both(&[], &[]).is_clean();
    unknown().scan_both(&FIRST, &[]).shows(Kind::TornTransaction, &[1, 3, 4]);
    unknown().poll(&FIRST).scan_both(&[], &[]).shows(Kind::LostTransaction, &[0, 3, 4]);
}

#[test]
fn readers_skip_aborted_records_and_no_others() {
    let around = || story().send(0, 10).send(1, 11).within(7).send(2, 12);
    let outer = [THREE[0], THREE[2]];
    around().abort(7).poll(&outer).scan(1, &outer).is_clean();
    around().end(7).poll(&outer).scan(1, &THREE).shows(Kind::SkippedPoll, &[1, 4]);
}

#[test]
fn only_a_committed_record_replaces_a_rows_value() {
    let overwritten = || story().put(0, 10, 1).put(1, 11, 1).within(7);
    overwritten().end(7).scan(1, &THREE[1..2]).is_clean();
    overwritten().abort(7).scan(1, &[]).shows(Kind::UnseenWrite, &[0, 3]);

    let erased = || story().put(0, 10, 1).erase(1, 11, 1).within(7);
    erased().end(7).timed_out().scan(1, &[]).is_clean();
    erased().abort(7).scan(1, &FIRST).is_clean();
    erased().abort(7).scan(1, &[]).shows(Kind::UnseenWrite, &[0, 3]);
}

#[test]
fn a_replaced_producer_never_commits() {
    let beside = |name| story().init("a").send(0, 10).within(7).init(name).by(1).during(2, 3).end(7);
    beside("a").scan(1, &FIRST).shows(Kind::FencedCommit, &[2, 3]);
    beside("a").timed_out().scan(1, &FIRST).shows(Kind::FencedCommit, &[2, 3, 4]);
    beside("a").timed_out().scan(1, &[]).is_clean();
    beside("a").during(1, 4).scan(1, &FIRST).is_clean();
    beside("b").scan(1, &FIRST).is_clean();

    let rivals = story().init("a").during(0, 3).init("a").by(1).during(1, 2);
    rivals.end(7).during(4, 5).is_clean();
    let overtaken = story().init("a").init("a").by(1).during(1, 9).init("a").by(2).during(2, 3);
    overtaken.end(7).shows(Kind::FencedCommit, &[2, 3]);
}

#[test]
fn no_transaction_stays_open() {
    let stable_below = |below| story().op(Action::Stable { key: 0, node: 1, below, end: 5 });
    stable_below(5).is_clean();
    stable_below(4).shows(Kind::HangingTransaction, &[0]);
    story().progress(0, false).shows(Kind::HangingTransaction, &[0]);
}

#[test]
fn transactions_return_once_a_majority_can_talk() {
    story().init("a").during(1, 30).fault(0, 25, true).is_clean();
    story().init("a").during(1, 30).shows(Kind::Unavailable, &[0]);
}

#[test]
fn each_record_is_copied_exactly_once() {
    let begun = || three().with_other_partition().scan(1, &THREE).copy(1, &[0]);
    begun().copy(2, &[1, 2]).copies(&[1, 2]).progress(3, true).is_clean();
    begun().copy(2, &[0, 1]).copies(&[1, 2]).shows(Kind::DuplicateCopy, &[5, 7]);
    begun().copy(2, &[2]).copies(&[1, 2]).shows(Kind::MissedCopy, &[1, 7]);

    let repeated = || begun().timed_out().copy(2, &[0]);
    repeated().copies(&[2]).is_clean();
    repeated().copies(&[1, 2]).shows(Kind::DuplicateCopy, &[5, 7]);
}

#[test]
fn offsets_share_the_fate_of_their_transaction() {
    let copied = || three().with_other_partition().scan(1, &THREE).copy(1, &[0]);
    copied().refused().copies(&[]).progress(0, true).is_clean();
    copied().refused().copies(&[]).progress(1, true).shows(Kind::MissedCopy, &[0, 7]);
    copied().copies(&[1]).progress(0, true).shows(Kind::TornTransaction, &[5, 7]);
}

#[test]
fn edn_shows_a_transaction_as_one_op() {
    let told = open().end(7).send(1, 12).within(8).abort(8);
    let expected = r#"{:index 0, :time 1000000, :type :invoke, :process 0, :f :txn, :value [[:send 0 10] [:send 1 11]]}
{:index 1, :time 6000000, :type :ok, :process 0, :f :txn, :value [[:send 0 [0 10]] [:send 1 [0 11]]]}
{:index 2, :time 7000000, :type :invoke, :process 0, :f :txn, :value [[:send 0 12]]}
{:index 3, :time 8000000, :type :fail, :process 0, :f :txn, :value [[:send 0 12]], :error "not committed"}
"#;
    assert_eq!(Edn(&told.0).to_string(), expected);
}
