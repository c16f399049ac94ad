//! A consumer's conversation with its coordinator: one update at a time, in order, and a watch beside it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use loglane_groups::consumer::stream::{Caller, Update};
use tokio::time::timeout;

use super::desk::{Answer, Call, Question};
use super::placing::Move;
use super::{Fault, FaultKind, Job, Loss, PartitionFault, outcome};
use crate::Broker;

/// Beyond these, the client's requests wait.
const MAX_ERRANDS: usize = 16;
const MAX_MERGED_COMMITS: usize = 4096;
/// How long a member that is found gone waits for its watch to say why.
const EPITAPH_PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Link {
    broker: Arc<Broker>,
    group: String,
    /// `None` for a consumer that only keeps its offsets in the group.
    caller: Option<Caller>,
    patience: Duration,
    waiting: VecDeque<Errand>,
    under_way: Job<(Errand, Result<Answer, Fault>)>,
    watch: Job<Option<Loss>>,
    /// Takes the place of both once the member is gone.
    epitaph: Job<Loss>,
}

/// An update, and what is to be done with its answer.
#[derive(Default)]
pub(super) struct Errand {
    pub update: Update,
    pub receipts: Vec<Receipt>,
    pub moving: Option<Move>,
}

/// The answer that a client's commit is owed.
pub(super) struct Receipt {
    pub id: u64,
    /// Its places among the update's commits.
    pub places: Range<usize>,
    pub refused: Vec<PartitionFault>,
}

pub(super) enum Heard {
    Done(Box<(Errand, Answer)>),
    News,
    Lost(Loss),
    Failed(Fault),
}

impl Errand {
    fn only_commits(&self) -> bool {
        let Update { interest, plan, released, exit, .. } = &self.update;
        self.moving.is_none() && interest.is_none() && plan.is_none() && released.is_none() && exit.is_none()
    }
}

impl Link {
    pub fn new(broker: Arc<Broker>, group: String, caller: Option<Caller>, patience: Duration) -> Self {
        let (waiting, under_way, watch, epitaph) = Default::default();
        let mut link = Self { broker, group, caller, patience, waiting, under_way, watch, epitaph };
        link.keep_watch();
        link
    }

    pub fn is_member(&self) -> bool {
        self.caller.is_some()
    }

    pub fn has_room(&self) -> bool {
        self.waiting.len() < MAX_ERRANDS
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn push(&mut self, errand: Errand) {
        self.waiting.push_back(errand);
    }

    /// The errand that further commits go with. A client's commit never shares one with what ends an epoch:
    /// were that repeated, the commit would be refused although it had been made.
    pub fn for_commits(&mut self) -> &mut Errand {
        let has_room = |it: &Errand| {
            it.only_commits() && it.update.commits.len() + it.receipts.len() < MAX_MERGED_COMMITS
        };
        if !self.waiting.back().is_some_and(has_room) {
            self.push(Errand::default());
        }
        self.waiting.back_mut().expect("there was one, or there is now")
    }

    /// The errand that a release or an exit goes with.
    pub fn for_ending(&mut self) -> &mut Errand {
        if !self.for_commits().receipts.is_empty() {
            self.push(Errand::default());
        }
        self.for_commits()
    }

    /// The next errand, if it is its turn. It is to be completed and [sent](Self::send).
    pub fn due(&mut self) -> Option<Errand> {
        self.waiting.pop_front_if(|_| self.under_way.is_none() && self.epitaph.is_none())
    }

    pub fn send(&mut self, errand: Errand) {
        let answer = self.ask(Question::Update(errand.update.clone()));
        self.under_way = Some(Box::pin(async move { (errand, answer.await) }));
    }

    pub async fn listen(&mut self) -> Heard {
        loop {
            tokio::select! {
                biased;
                loss = outcome(&mut self.epitaph) => return Heard::Lost(loss),
                (errand, answer) = outcome(&mut self.under_way) => match answer {
                    Ok(answer) => {
                        if errand.update.exit.is_none() {
                            self.keep_watch();
                        }
                        return Heard::Done(Box::new((errand, answer)));
                    }
                    // An earlier try may have been carried out.
                    Err(fault) if fault.kind() == FaultKind::MemberLost && errand.update.exit.is_some() && errand.update.commits.is_empty() => {
                        return Heard::Done(Box::new((errand, Answer::default())));
                    }
                    Err(fault) if fault.kind() == FaultKind::MemberLost => {
                        let watch = self.watch.take();
                        let loss = async { timeout(EPITAPH_PATIENCE, watch?).await.ok()? };
                        self.epitaph = Some(Box::pin(async { loss.await.unwrap_or(Loss::Unknown) }));
                    }
                    Err(fault) if fault.kind() == FaultKind::InstanceFenced => return Heard::Lost(Loss::Replaced),
                    Err(fault) => return Heard::Failed(fault),
                },
                loss = outcome(&mut self.watch) => return loss.map_or(Heard::News, Heard::Lost),
            }
        }
    }

    fn keep_watch(&mut self) {
        if self.is_member() && self.watch.is_none() {
            let answer = self.ask(Question::Watch(()));
            self.watch =
                Some(Box::pin(async { answer.await.ok().and_then(|it| it.loss.map(|_| it.loss())) }));
        }
    }

    pub fn ask(&self, question: Question) -> impl Future<Output = Result<Answer, Fault>> + use<> {
        let call = Call { group: self.group.clone(), caller: self.caller.clone(), question: Some(question) };
        let (broker, patience) = (self.broker.clone(), self.patience);
        async move { broker.ask_coordinator(call, patience).await }
    }
}
