//! One failure in a log, with all that the lines about it tell.

use model::codes::{cm, dat, events};
use model::symptom::{Completion, Symptom};

use super::fields::Fields;
use super::formats::{self, Format, Yields};
use super::origin::{Origin, agree};
use super::rows::Found;
use crate::dump::{Entry, Family};
use crate::rules::Program;

/// How many lines apart two reports of one completion may be.
const ECHO_REACH: u64 = 40;

#[derive(Clone)]
pub(super) struct LoggedFailure {
    pub file: usize,
    pub line: u64,
    pub origin: Origin,
    pub yields: Yields,
    pub fields: Fields,
    /// Who printed it, and then who repeated it.
    pub tellers: Vec<LogSource>,
    pub dump: Option<(Entry, LogSource)>,
    /// Whether it rests on a bare name alone, or on hex with no header.
    pub is_loose: bool,
}

#[derive(Clone, Copy)]
pub(super) struct LogSource {
    pub line: u64,
    pub by: &'static str,
    /// `None` for a dump.
    pub format: Option<&'static Format>,
}

impl LoggedFailure {
    pub fn of_report(
        file: usize,
        line: u64,
        mut origin: Origin,
        format: &'static Format,
        fields: Fields,
    ) -> Self {
        origin.host = fields.host.clone().or(origin.host);
        let tellers = vec![LogSource { line, by: format.by, format: Some(format) }];
        Self {
            file,
            line,
            origin,
            yields: format.yields,
            fields,
            tellers,
            dump: None,
            is_loose: format.is_loose,
        }
    }

    pub fn of_dump(file: usize, Found { line, by, origin, entry }: Found) -> Option<Self> {
        let Completion { status, vendor_err, qpn, side, hardware_syndrome, operation } =
            entry.decode()?;
        let status = Some(status);
        let fields = Fields {
            status,
            vendor_err,
            qpn,
            side,
            hardware_syndrome,
            operation,
            ..Fields::default()
        };
        let teller = LogSource { line, by, format: None };
        let (yields, dump) = (Yields::Completion, Some((entry, teller)));
        Some(Self {
            file,
            line,
            origin,
            yields,
            fields,
            tellers: vec![teller],
            dump,
            is_loose: by.is_empty(),
        })
    }

    pub fn program(&self) -> Program {
        let mut known = self.tellers.iter().map(|teller| formats::program(teller.by));
        known.find(|program| *program != Program::Other).unwrap_or_default()
    }

    /// The kind of device, where only the way it was printed tells.
    pub fn driver(&self) -> Option<&'static str> {
        let of_dump = self.dump.map(|(entry, _)| match entry.family {
            Family::Mthca => "mthca",
            Family::Mlx4 => "mlx4",
            Family::Mlx5 => "mlx5",
        });
        let of_teller = |teller: &LogSource| match teller.by {
            "Soft-RoCE" => Some("rxe"),
            by => ["mthca", "mlx4", "mlx5"].into_iter().find(|driver| by.contains(driver)),
        };
        of_dump.or_else(|| self.tellers.iter().find_map(of_teller))
    }

    /// `None` where it is nothing that a healthy program would not print.
    pub fn sign(&self) -> Option<Symptom> {
        let fields = &self.fields;
        Some(match self.yields {
            Yields::Completion => Symptom::Completion(Completion {
                status: fields.status.filter(|&status| status != 0)?,
                vendor_err: fields.vendor_err,
                qpn: fields.qpn,
                side: fields.side,
                hardware_syndrome: fields.hardware_syndrome.filter(|&byte| byte != 0),
                operation: fields.operation,
            }),
            Yields::Call => Symptom::Call { call: fields.call?.to_owned(), errno: fields.errno },
            Yields::CmEvent => {
                let event =
                    cm::EVENTS.get(fields.event? as usize).filter(|name| cm::is_failure(name))?;
                Symptom::Cm { event: (*event).to_owned(), status: fields.reason.unwrap_or(0) }
            }
            Yields::AsyncEvent => {
                Symptom::Async(fields.event.filter(|&event| !events::is_routine(event))?)
            }
            Yields::DatCall => Symptom::DatCall {
                call: fields.call.unwrap_or("a uDAPL call").to_owned(),
                code: dat::type_name(fields.dat_code?)?,
            },
            Yields::DatEvent => Symptom::DatEvent(
                dat::event_name(fields.event?).filter(|name| dat::is_failure(name))?.to_owned(),
            ),
            Yields::NetworkDirect => Symptom::NetworkDirect(
                model::codes::network_direct::of_code(fields.nd_status?)
                    .filter(|it| it.cause.is_some())?
                    .code,
            ),
            Yields::Complaint(complaint) => Symptom::Complaint(complaint),
            _ => return None,
        })
    }

    /// Whether `new` tells of this completion once more: the library, then the program on top of it.
    pub fn is_echoed_by(&self, new: &Self) -> bool {
        let (ours, theirs) = (&self.fields, &new.fields);
        let format = new.tellers[0].format.map(std::ptr::from_ref);
        let has_told =
            self.tellers.iter().any(|teller| teller.format.map(std::ptr::from_ref) == format);
        let is_part = |sighting: &Self| matches!(sighting.yields, Yields::Sequel | Yields::Prelude);
        let is_same_kind = match (self.yields, new.yields) {
            (Yields::Completion, Yields::Completion) => ours.status == theirs.status,
            (Yields::Completion, Yields::Sequel) | (Yields::Prelude, Yields::Completion) => {
                self.program() == new.program()
            }
            _ => false,
        };
        // Each layer has its own way to name a process.
        let is_same_writer =
            match is_part(self) || is_part(new) || self.tellers[0].by == new.tellers[0].by {
                true => self.origin.may_be(&new.origin),
                false => agree(&self.origin.host, &new.origin.host),
            };
        is_same_kind
            && is_same_writer
            && !has_told
            && self.line.abs_diff(new.line) <= ECHO_REACH
            && agree(&ours.qpn, &theirs.qpn)
            && agree(&ours.vendor_err, &theirs.vendor_err)
            && agree(&ours.side, &theirs.side)
    }

    pub fn absorb(&mut self, echo: Self) {
        self.fields.complete(&echo.fields);
        self.fields.status = self.fields.status.or(echo.fields.status);
        self.yields = Yields::Completion;
        self.origin.host = self.origin.host.take().or(echo.origin.host);
        self.dump = self.dump.or(echo.dump);
        self.is_loose &= echo.is_loose;
        self.line = self.line.min(echo.line);
        self.tellers.extend(echo.tellers);
        self.tellers.sort_by_key(|teller| teller.line);
    }
}
