//! SASL logins, whatever carries their messages.

use base64::prelude::{BASE64_STANDARD, Engine};
use loglane_state::access::Scram;

use crate::scram::{self, Challenge, Greeting};
use crate::{Caller, LoginError, Visitor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Scram(Scram),
    Plain,
}

/// One login.
pub struct Exchange<'a> {
    visitor: &'a Visitor,
    mechanism: Mechanism,
    challenge: Option<Challenge>,
}

/// The answer to one of the client's messages.
pub struct Step {
    pub reply: String,
    /// Set by the last step.
    pub caller: Option<Caller>,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scram(scram) => scram.name(),
            Self::Plain => "PLAIN",
        }
    }
}

impl Visitor {
    /// PLAIN shows the password, so it needs TLS.
    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        Scram::ALL.iter().copied().map(Mechanism::Scram).chain(self.is_encrypted.then_some(Mechanism::Plain))
    }

    /// `None` unless the mechanism is one of [`Self::mechanisms`].
    pub fn exchange(&self, mechanism: &str) -> Option<Exchange<'_>> {
        let mechanism = self.mechanisms().find(|offered| offered.name() == mechanism)?;
        Some(Exchange { visitor: self, mechanism, challenge: None })
    }
}

impl Exchange<'_> {
    /// After an error the connection must be closed.
    pub async fn step(&mut self, message: &[u8]) -> Result<Step, LoginError> {
        self.visitor.guard.caught_up().await;
        match self.answer(message).await {
            Ok(step) => Ok(step),
            Err(error) => Err(self.visitor.fail(error).await),
        }
    }

    async fn answer(&mut self, message: &[u8]) -> Result<Step, LoginError> {
        let (visitor, message) = (self.visitor, str::from_utf8(message).or(Err(LoginError::Malformed))?);
        match (self.mechanism, self.challenge.take()) {
            (Mechanism::Plain, _) => match message.split('\0').collect::<Vec<_>>()[..] {
                [acting_as, user, password] if acting_as.is_empty() || acting_as == user => Ok(Step {
                    reply: String::new(),
                    caller: Some(visitor.with_password(user, password).await?),
                }),
                _ => Err(LoginError::Malformed),
            },
            (Mechanism::Scram(mechanism), None) => {
                let greeting = Greeting::parse(message).ok_or(LoginError::Malformed)?;
                let credential = visitor.guard.credential(&greeting.user, Some(mechanism));
                let (challenge, reply) =
                    greeting.challenge(credential, &BASE64_STANDARD.encode(&scram::random()[..24]));
                self.challenge = Some(challenge);
                Ok(Step { reply, caller: None })
            }
            (Mechanism::Scram(_), Some(challenge)) => Ok(Step {
                reply: challenge.verify(message)?,
                caller: Some(visitor.admit(challenge.user.into())),
            }),
        }
    }
}
