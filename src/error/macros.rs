/// Returns early with a [`StepError`](crate::StepError) that has this message and this line.
///
/// Given an error in place of a format string, it keeps that error's type and causes.
///
/// ```
/// fn check(state: &str) -> laneway::StepResult {
///     laneway::bail!("the pool is {state}");
/// }
/// assert_eq!(check("stuck").unwrap_err().to_string(), "the pool is stuck");
/// ```
#[macro_export]
macro_rules! bail {
    ($message:literal $(,)?) => {
        return ::core::result::Result::Err($crate::StepError::from(::std::format!($message)))
    };
    ($error:expr $(,)?) => {
        return ::core::result::Result::Err($crate::StepError::from($error))
    };
    ($($message:tt)+) => {
        return ::core::result::Result::Err($crate::StepError::from(::std::format!($($message)+)))
    };
}

/// Returns early with a [`StepError`](crate::StepError) unless the condition holds.
///
/// Without a message, the error quotes the condition.
///
/// ```
/// fn check(ready: u32) -> laneway::StepResult {
///     laneway::ensure!(ready > 0);
///     laneway::ensure!(ready == 3, "{ready} of 3 ready");
///     Ok(())
/// }
/// assert_eq!(check(0).unwrap_err().to_string(), "condition failed: ready > 0");
/// assert_eq!(check(2).unwrap_err().to_string(), "2 of 3 ready");
/// ```
#[macro_export]
macro_rules! ensure {
    ($condition:expr $(,)?) => {
        $crate::ensure!($condition, "condition failed: {}", ::core::stringify!($condition))
    };
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($message)+),
        }
    };
}

/// Returns early with a [`StepError`](crate::StepError) that shows both values, unless they are equal.
///
/// A message may follow them, and then takes the place of the two expressions. Long values are shown as a
/// diff of their `{:#?}` forms.
///
/// ```
/// fn check(ready: u32) -> laneway::StepResult {
///     laneway::ensure_eq!(ready % 2, 1, "an even number of voters");
///     laneway::ensure_eq!(ready, 3);
///     Ok(())
/// }
/// assert_eq!(check(5).unwrap_err().to_string(), "condition failed: ready == 3 (left: 5, right: 3)");
/// assert_eq!(check(2).unwrap_err().to_string(), "an even number of voters (left: 0, right: 1)");
/// ```
#[macro_export]
macro_rules! ensure_eq {
    ($left:expr, $right:expr $(,)?) => {
        $crate::ensure_eq!(
            $left,
            $right,
            "condition failed: {} == {}",
            ::core::stringify!($left),
            ::core::stringify!($right)
        )
    };
    ($left:expr, $right:expr, $($message:tt)+) => {
        match (&$left, &$right) {
            (left, right) => $crate::ensure!(
                *left == *right,
                "{}{}",
                ::core::format_args!($($message)+),
                $crate::__difference(&left, &right)
            ),
        }
    };
}
