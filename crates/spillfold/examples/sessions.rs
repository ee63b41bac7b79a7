//! Cuts a click log into sessions by secondary sort: `sessions [-D session.gap=SECONDS] IN OUT`.
//!
//! A click is `user,seconds,page`, in any order. A session ends with a pause longer than the gap, by
//! default half an hour. Its line has the user, start, end, number of clicks, first page and last page.

use spillfold::{BadRecord, Context};

struct Session {
    start: u64,
    end: u64,
    clicks: u64,
    first_page: String,
    last_page: String,
}

impl Session {
    fn write(&self, user: &str, out: &mut Context) {
        out.write(user, (self.start, self.end, self.clicks, &self.first_page, &self.last_page));
    }
}

fn parse_click(line: &str) -> Option<(&str, u64, &str)> {
    let mut cells = line.splitn(3, ',');
    Some((cells.next()?, cells.next()?.parse().ok()?, cells.next()?))
}

fn main() -> std::process::ExitCode {
    spillfold::main(|job| {
        let gap: u64 = job.config().get_or("session.gap", 30 * 60)?;
        job.map(|line, out| {
            let (user, time, page) =
                parse_click(line.text()?).ok_or_else(|| BadRecord("expected user,seconds,page".into()))?;
            out.emit((user, time), page);
            Ok(())
        })
        .group_by_first()
        .reduce(|(user, _), clicks, out| {
            let mut open: Option<Session> = None;
            while let Some(((_, time), page)) = clicks.try_next_with_key()? {
                if let Some(ended) = open.take_if(|session| time - session.end > gap) {
                    ended.write(user, out);
                }
                let begin = || Session {
                    start: time,
                    end: time,
                    clicks: 0,
                    first_page: page.into(),
                    last_page: String::new(),
                };
                let session = open.get_or_insert_with(begin);
                (session.end, session.clicks) = (time, session.clicks + 1);
                page.clone_into(&mut session.last_page);
            }
            open.iter().for_each(|last| last.write(user, out));
            Ok(())
        })
        .run()
    })
}
