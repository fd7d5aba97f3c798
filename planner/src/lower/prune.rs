//! Drops nodes that nothing reads, and gives unread columns the type `Null`, which costs nothing to carry.

use arrow::datatypes::DataType;

use crate::plan::{Expr, JoinKind, Node, Op, Plan};

pub(super) fn prune(Plan { mut nodes, output, watermark }: Plan) -> Plan {
    let mut needed: Vec<Option<Vec<bool>>> = vec![None; nodes.len()];
    for root in [output].into_iter().chain(watermark) {
        needed[root] = Some(vec![true; nodes[root].types.len()]);
    }
    for position in (0..nodes.len()).rev() {
        let Some(wanted) = needed[position].clone() else { continue };
        let widths: Vec<usize> = nodes[position].inputs.iter().map(|&input| nodes[input].types.len()).collect();
        let node = &mut nodes[position];
        let reads = reads(node, &wanted, &widths);
        for (&input, reads) in node.inputs.iter().zip(reads) {
            let so_far = needed[input].get_or_insert_with(|| vec![false; reads.len()]);
            so_far.iter_mut().zip(reads).for_each(|(so_far, read)| *so_far |= read);
        }
        if let Some(mark) = node.mark {
            needed[mark] = Some(Vec::new());
        }
        blank(node, &wanted);
    }
    let moved: Vec<usize> = needed
        .iter()
        .scan(0, |kept, needed| Some(std::mem::replace(kept, *kept + usize::from(needed.is_some()))))
        .collect();
    let mut nodes: Vec<Node> =
        nodes.into_iter().zip(&needed).filter(|(_, needed)| needed.is_some()).map(|(node, _)| node).collect();
    for node in &mut nodes {
        node.inputs.iter_mut().chain(&mut node.mark).for_each(|input| *input = moved[*input]);
    }
    Plan { nodes, output: moved[output], watermark: watermark.map(|node| moved[node]) }
}

/// The columns of each input that the node needs in order to give the `wanted` ones.
fn reads(node: &Node, wanted: &[bool], widths: &[usize]) -> Vec<Vec<bool>> {
    if node.op == Op::Union {
        return vec![wanted.to_vec(); widths.len()];
    }
    // Most operators give their inputs' columns side by side, so that is how they are numbered here.
    let total = widths.iter().sum();
    let mut read: Vec<bool> = wanted.iter().copied().chain(std::iter::repeat(false)).take(total).collect();
    let mut own: Vec<usize> = Vec::new();
    let mut of_exprs =
        |exprs: &mut dyn Iterator<Item = &Expr>| exprs.for_each(|expr| expr.visit_columns(|column| own.push(column)));
    let both_sides = |keys: usize| (0..keys).chain(widths[0]..widths[0] + keys);
    match &node.op {
        Op::Project(exprs) => {
            read.fill(false);
            of_exprs(&mut exprs.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(expr, _)| expr));
        }
        Op::Filter(conditions) => of_exprs(&mut conditions.iter()),
        Op::Join(join) => {
            if join.kind == JoinKind::Mark {
                read[widths[0]..].fill(false);
            }
            of_exprs(&mut join.conditions.iter());
            own.extend(both_sides(join.keys));
        }
        Op::AsOf { keys, .. } => own.extend(both_sides(keys + 1)),
        Op::Unnest { lists: columns, .. } | Op::Lookup { keys: columns, .. } => own.extend(columns),
        Op::Apply(apply) => own.extend(&apply.arguments),
        Op::TopN { keys, order, .. } => own.extend((0..*keys).chain(order.iter().map(|order| order.column))),
        Op::Session { keys, .. } => own.extend(0..=*keys),
        // A reject shows only the columns that are read, and a late row is best known by its time.
        Op::DropLate(moment) => {
            let is_time = |column: &usize| matches!(node.types[*column], DataType::Timestamp(..));
            own.extend((0..total).filter(is_time).chain([moment.column]));
        }
        Op::Delay(moment) | Op::Expire(moment) => own.push(moment.column),
        Op::Ordinal => own.push(total - 1),
        Op::Inserts | Op::Arrival => {}
        _ => read.fill(true),
    }
    let starts = widths.iter().scan(0, |start, width| Some(std::mem::replace(start, *start + width)));
    own.extend(node.expiry.iter().zip(starts).map(|(moment, start)| start + moment.column));
    own.into_iter().for_each(|column| read[column] = true);
    let mut read = read.into_iter();
    widths.iter().map(|&width| read.by_ref().take(width).collect()).collect()
}

fn blank(node: &mut Node, wanted: &[bool]) {
    // These store their output, so its types must not depend on who reads it.
    if matches!(node.op, Op::Aggregate(_) | Op::Upsert { .. } | Op::Over { .. }) {
        return;
    }
    for column in (0..wanted.len()).filter(|&column| !wanted[column]) {
        node.types[column] = DataType::Null;
        if let Op::Project(exprs) = &mut node.op {
            exprs[column] = Expr::null(&DataType::Null);
        }
    }
}
