# Writes the tables that stand as populations. Run from the repository's root:
#     Rscript tests/populations/make_data.R
keep <- function(file, package, name, columns, source = name) {
  found <- new.env()
  data(list = source, package = package, envir = found)
  table <- na.omit(as.data.frame(found[[name]])[columns])
  table[] <- lapply(table, function(x) if (is.factor(x)) as.integer(x) - 1 else signif(x, 5))
  write.csv(table, xzfile(paste0("tests/populations/data/", file, ".csv.xz")), row.names = FALSE)
}

keep("wages", "AER", "CPS1988", c("wage", "education", "experience"))
keep("credit", "AER", "CreditCard", c("expenditure", "income", "owner"))
keep("elderly", "AER", "NMES1988", c("visits", "chronic", "school", "gender"))
keep("mortgages", "AER", "HMDA", c("deny", "lvrat", "afam"))
keep("workers", "AER", "PSID7682", c("wage", "education", "experience", "id"))
keep("towns", "AER", "Municipalities", c("expenditures", "grants", "municipality"))
keep("schools", "survey", "apipop", c("api00", "meals", "ell", "dnum"), "api")
keep("maths", "nlme", "MathAchieve", c("MathAch", "SES", "MEANSES", "School"))
keep("language", "MASS", "nlschools", c("lang", "IQ", "SES", "class"))
keep("anger", "lme4", "VerbAgg", c("r2", "Anger", "mode", "id"))
keep("serum", "survival", "flchain", c("kappa", "age", "sex"))
keep("weight", "survival", "nafld1", c("bmi", "age", "male"), "nafld")
keep("liver", "survival", "pbcseq", c("bili", "albumin", "age", "id"), "pbc")
keep("nodes", "survival", "rotterdam", c("nodes", "age", "grade"), "cancer")
