//! A statement that is planned once, and run with many arguments.

use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use parking_lot::RwLock;
use tine_planner::{Body, Column, Command, Control, Kind, Planner, Select, Statement, WriteSyntax};

use crate::call::bound_argument;
use crate::topology::{Compiled, Published, Writer, change_columns, watchable};
use crate::{Error, Result, Topology};

/// A statement that [`Session::prepare`](crate::Session::prepare) has planned. It follows changes to the catalog.
#[derive(Clone)]
pub struct Prepared(Arc<Inner>);

struct Inner {
    statement: Statement,
    parameters: Vec<DataType>,
    columns: Option<Arc<[Column]>>,
    verb: String,
    /// The plan for any arguments, and the catalog that it was made on.
    generic: RwLock<Option<(Weak<Published>, Planned)>>,
}

#[derive(Clone)]
pub(super) enum Planned {
    /// A SELECT, or the arguments of a CALL.
    Query(Arc<Compiled>),
    Write(Arc<Writer>),
}

impl Prepared {
    pub(crate) fn new(
        topology: &Topology,
        published: &Arc<Published>,
        statement: Statement,
        declared: &[Option<DataType>],
    ) -> Result<Self> {
        let catalog = &published.catalog;
        let (mut declared, mut called) = (declared.to_vec(), None);
        if let Command::Call { function, .. } = &statement.command
            && let Body::Drpc { parameters, query } = &catalog.find(Kind::Drpc, function)?.definition.body
        {
            called = Some(query.columns.clone().into());
            if statement.argument_count() == parameters.len() {
                declared.resize(parameters.len(), None);
                declared.iter_mut().zip(parameters).for_each(|(of, own)| _ = of.get_or_insert(own.data_type.clone()));
            }
        }
        let parameters = match statement.command {
            Command::Create(_) => Vec::new(),
            _ => Planner::new(&catalog.names, &statement).argument_types(&declared),
        };
        let verb = verb(&statement);
        let mut inner = Inner { statement, parameters, columns: None, verb, generic: RwLock::default() };
        let nulls: Vec<ArrayRef> = inner.parameters.iter().map(|of| new_null_array(of, 1)).collect();
        inner.columns = match (&inner.statement.command, inner.plan(topology, published, &nulls)?) {
            (Command::Select(_), Some(Planned::Query(query))) => Some(query.columns.clone()),
            (Command::Subscribe { view, .. }, _) => {
                Some(change_columns(watchable(catalog, view)?.definition.columns()))
            }
            (Command::Explain(_) | Command::ExplainName(_), _) => {
                Some([Column { name: "plan".into(), data_type: DataType::Utf8View }].into())
            }
            (Command::Show(show), _) => Some(topology.show(catalog, show)?.columns),
            (Command::Describe(name), _) => Some(Topology::describe(catalog, name)?.columns),
            _ => called,
        };
        Ok(Self(Arc::new(inner)))
    }

    /// The types of `$1`, `$2`…
    pub fn parameters(&self) -> &[DataType] {
        &self.0.parameters
    }

    /// `None` if it gives no rows.
    pub fn columns(&self) -> Option<&Arc<[Column]>> {
        self.0.columns.as_ref()
    }

    /// What kind of statement it is, such as `SELECT` or `CREATE TABLE`.
    pub fn verb(&self) -> &str {
        &self.0.verb
    }

    pub(super) fn statement(&self) -> &Statement {
        &self.0.statement
    }

    /// The arguments, each as its parameter's type.
    pub(super) fn bind(&self, arguments: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let (expected, given) = (self.0.parameters.len(), arguments.len());
        if expected != given {
            return Err(Error::Failed(format!("the statement takes {expected} arguments, but got {given}")));
        }
        let bound =
            |((value, of), number): ((&ArrayRef, _), usize)| bound_argument(value, of, format_args!("${number}"));
        arguments.iter().zip(&self.0.parameters).zip(1..).map(bound).collect()
    }

    pub(super) fn planned(&self, published: &Arc<Published>) -> Option<Planned> {
        self.0.planned(published)
    }

    pub(super) fn plan(
        &self,
        topology: &Topology,
        published: &Arc<Published>,
        arguments: &[ArrayRef],
    ) -> Result<Option<Planned>> {
        self.0.plan(topology, published, arguments)
    }
}

impl Inner {
    fn planned(&self, published: &Arc<Published>) -> Option<Planned> {
        let generic = self.generic.read();
        generic.as_ref().filter(|(made_on, _)| made_on.as_ptr() == Arc::as_ptr(published)).map(|(_, plan)| plan.clone())
    }

    /// Where an argument must be a constant, as in a LIMIT, the plan is made for these `arguments` alone.
    fn plan(&self, topology: &Topology, published: &Arc<Published>, arguments: &[ArrayRef]) -> Result<Option<Planned>> {
        if let Some(planned) = self.planned(published) {
            return Ok(Some(planned));
        }
        let catalog = &published.catalog;
        let planner = |values| Planner::new(&catalog.names, &self.statement).with_arguments(&self.parameters, values);
        let select = |select: &Select, values| -> Result<Planned> {
            let query = Compiled::new(topology, catalog, planner(values).select(select, catalog)?)?;
            Ok(Planned::Query(Arc::new(query)))
        };
        let write = |write: &WriteSyntax, values| -> Result<Planned> {
            Ok(Planned::Write(Arc::new(Writer::new(topology, published, planner(values).write(write, catalog)?)?)))
        };
        let plan = |values| match &self.statement.command {
            Command::Select(query) | Command::Call { arguments: Some(query), .. } => select(query, values).map(Some),
            Command::Write(syntax) => write(syntax, values).map(Some),
            _ => Ok(None),
        };
        let reads_source = |planned: &Option<Planned>| match planned {
            Some(Planned::Query(query)) => query.reads_source(),
            Some(Planned::Write(writer)) => writer.query.reads_source(),
            None => false,
        };
        let planned = match plan(None) {
            Ok(generic) if arguments.is_empty() || !reads_source(&generic) => generic.map(|generic| (generic, true)),
            Err(error) if arguments.is_empty() => return Err(error),
            _ => plan(Some(arguments))?.map(|own| (own, false)),
        };
        let Some((planned, is_generic)) = planned else { return Ok(None) };
        if let (Command::Select(_), Planned::Query(query), Some(columns)) =
            (&self.statement.command, &planned, &self.columns)
            && query.columns != *columns
        {
            return Err(Error::Failed(
                "not supported: the columns of a prepared statement have changed; prepare it again".into(),
            ));
        }
        if is_generic {
            *self.generic.write() = Some((Arc::downgrade(published), planned.clone()));
        }
        Ok(Some(planned))
    }
}

fn verb(statement: &Statement) -> String {
    match &statement.command {
        Command::Create(create) => format!("CREATE {}", create.kind().name()),
        Command::Drop { kind, .. } => format!("DROP {}", kind.name()),
        Command::Select(_) => "SELECT".into(),
        Command::Control(Control::Begin(_)) => "BEGIN".into(),
        Command::Control(Control::Commit) => "COMMIT".into(),
        Command::Control(Control::Rollback | Control::RollbackTo(_)) => "ROLLBACK".into(),
        Command::Describe(_) => "DESCRIBE".into(),
        _ => statement.text.split([' ', '(']).next().unwrap_or_default().into(),
    }
    .to_uppercase()
}
