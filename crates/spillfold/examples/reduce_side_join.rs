//! Gives each order its customer's name: `reduce_side_join CUSTOMERS ORDERS... OUT`.
//!
//! Customers are `id,name`, and orders are `order,customer id,amount`. Each input has its own mapper,
//! and the secondary key brings a customer before their orders, so no order waits in memory. Orders
//! of unknown customers go to the named output `unmatched`.

use spillfold::hadoop::KeyValueInput;
use spillfold::{BadRecord, Error, Input};

const CUSTOMER: u8 = 0;
const ORDER: u8 = 1;

fn main() -> std::process::ExitCode {
    spillfold::main(|mut job| {
        let mut customer_files = job.take_inputs();
        let order_files = customer_files.split_off(1);
        if order_files.is_empty() {
            return Err(Error::Usage("name the customers, the orders and the output".into()));
        }
        let unmatched = job.named_output::<Vec<u8>, Vec<u8>>("unmatched")?;
        let customers = Input::new(customer_files).format(KeyValueInput::new(b',')).map(|(id, name), out| {
            out.emit((id, CUSTOMER), name);
            Ok(())
        });
        let orders = Input::new(order_files).map(|line, out| {
            let customer =
                line.cells(b',').nth(1).ok_or_else(|| BadRecord("expected order,customer,amount".into()))?;
            out.emit((customer, ORDER), line.bytes);
            Ok(())
        });
        job.map_inputs([customers, orders])
            .group_by_first()
            .reduce(|(id, _), rows, out| {
                let mut name = None;
                while let Some(((_, side), row)) = rows.try_next_with_key()? {
                    match (side, &name) {
                        (CUSTOMER, None) => name = Some(row.to_vec()),
                        (CUSTOMER, Some(_)) => return Err("two customers have this id".into()),
                        (_, Some(name)) => out.write(id, (name, row)),
                        (_, None) => out.write_to(&unmatched, id, row),
                    }
                }
                Ok(())
            })
            .run()
    })
}
