//! A host's own collectives.

use headrace::{Axis, ErrorKind, Reduction, Result, TensorMut};

use crate::support::*;

#[test]
fn a_world_combines_tensors() -> Result<()> {
    let ranks = on_ranks(&config(&[])?, 2, |world| {
        let (group, rank) = (world.group()?, world.rank());
        assert_eq!((group.size(), group.index()), (2, rank));
        let own = [[1.0_f32, 8.0], [4.0, 2.0]][rank];
        for (reduction, expected) in [
            (Reduction::Sum, [5.0, 10.0]),
            (Reduction::Mean, [2.5, 5.0]),
            (Reduction::Min, [1.0, 2.0]),
            (Reduction::Max, [4.0, 8.0]),
        ] {
            let mut values = own;
            group.all_reduce(&mut TensorMut::new(&mut values, &[2])?, reduction)?;
            assert_eq!(values, expected);
        }
        let mismatch = group.all_gather(&own[rank..]);
        assert_eq!(mismatch.unwrap_err().kind(), ErrorKind::Mismatch);
        assert_eq!(group.all_gather(&own)?, [1.0, 8.0, 4.0, 2.0]);
        assert_eq!(
            group.reduce_scatter(&own, Reduction::Sum)?,
            [[5.0], [10.0]][rank]
        );
        assert_eq!(group.all_to_all(&own)?, [[1.0, 4.0], [8.0, 2.0]][rank]);
        Ok(())
    });
    ranks.into_iter().collect()
}

#[test]
fn engines_and_items_have_groups() -> Result<()> {
    let config = config(&[("headrace.replicas", "2")])?;
    let ranks = on_ranks(&config, 4, |world| {
        let (mut engine, rank) = (engine(&world, &config)?, world.rank());
        let own = [10 + rank as i64];
        let mut values = own;
        let replicas = engine.group(Axis::Replica)?;
        replicas.broadcast(&mut TensorMut::new(&mut values, &[1])?, 1)?;
        assert_eq!(values[0], [11, 11, 13, 13][rank]);
        assert_eq!(engine.group(None)?.all_gather(&own)?, [10, 11, 12, 13]);

        let mut gathered = Vec::new();
        let gather = |work: &mut headrace::Forward| {
            gathered = work.group()?.all_gather(&own)?;
            forward(work)
        };
        engine.train(&queue(1)?, 1, &mut stage(gather, backward))?;
        assert_eq!(gathered, [[10, 11], [12, 13]][rank / 2]);
        Ok(())
    });
    ranks.into_iter().collect()
}
